#include <algorithm>

#include "base/check.h"
#include "base/text.h"
#include "ir/builder.h"

namespace meshfuse {

OpCall::OpCall(std::string_view op) : op_(&find_op(op)), given_(op_->parameters.size()) {}

std::string OpCall::signature() const {
  return formatted("{}({})", op_->name, join(op_->parameters, ", ", &Parameter::name));
}

const Parameter& OpCall::next(std::string_view keyword) {
  const std::vector<Parameter>& parameters = op_->parameters;
  slot_ = count_++;
  if (!keyword.empty()) {
    slot_ = position_of(parameters, keyword, &Parameter::name);
    MF_USER_CHECK(slot_ < given_.size(), "{} has no parameter {}", signature(), keyword);
  }
  MF_USER_CHECK(slot_ < given_.size(), "too many arguments for {}", signature());
  MF_USER_CHECK(!given_[slot_], "{} is given twice", parameters[slot_].name);
  return parameters[slot_];
}

Value OpCall::add_to(const GraphPointer& graph) const {
  Arguments arguments;
  for (size_t slot = 0; slot < given_.size(); ++slot) {
    const Parameter& parameter = op_->parameters[slot];
    if (!given_[slot] && parameter.is_optional) {
      if (parameter.kind == Parameter::Kind::Integers) arguments.integers.emplace_back();
      arguments.left_out.insert(parameter.name);
      continue;
    }
    MF_USER_CHECK(given_[slot] || parameter.by_default, "{} is missing {}", signature(),
                  parameter.name);
    const Arguments part = given_[slot] ? *given_[slot]
                           : parameter.kind == Parameter::Kind::Tensor
                               ? Arguments{{*parameter.by_default}}
                               : Arguments{{}, {{*parameter.by_default}}};
    arguments.tensors.append_range(part.tensors);
    arguments.integers.append_range(part.integers);
    if (parameter.kind == Parameter::Kind::Type) arguments.type = part.type;
  }
  return apply(graph, *op_, arguments);
}

}  // namespace meshfuse
