#include "ir/ops/rows.h"

#include "ir/builder.h"
#include "ir/ops/reduce.h"
#include "ir/sizes.h"
#include "meshfuse/ops.h"

namespace meshfuse {

Rows::Rows(std::shared_ptr<Graph> graph, const Node& node, std::optional<Size> parts,
           bool may_revisit)
    : graph_(std::move(graph)),
      dims_(to_sizes(reduced_dims(node, *graph_))),
      shape_((*graph_)[node.operands[0]].shape),
      result_shape_(node.shape),
      count_(reduced_count(node, *graph_)),
      parts_(std::move(parts)),
      may_revisit_(may_revisit) {}

Value Rows::indices() const {
  std::vector<Size> shape(shape_.size(), 1);
  shape[dims_[0].value()] = shape_[dims_[0].value()];
  const DType type = count_.value() <= INT32_MAX ? DType::I32 : DType::I64;
  return add_node(graph_, find_op("iota"), {{}, {shape, {dims_[0]}}, type});
}

Value Rows::part(std::string_view reduction, const Value& elements) const {
  if (are_whole()) return add_node(graph_, find_op(reduction), {{elements}, {dims_, {true}}});
  return add_node(graph_, in_parts(find_op(reduction)), {{elements}, {dims_, {true}, {*parts_}}});
}

Value Rows::own(const Value& parts) const {
  return are_whole() ? parts : add_node(graph_, find_op("<own part>"), {{parts}});
}

Value Rows::join(std::string_view reduction, const Value& parts) const {
  return are_whole() ? parts : add_node(graph_, find_op(reduction), {{parts}, {dims_, {true}}});
}

Value Rows::finish(std::string_view reduction, const Value& parts) const {
  if (are_whole()) return reshape(parts, result_shape_);
  return add_node(graph_, find_op(reduction),
                  {{parts}, {dims_, {result_shape_.size() == shape_.size()}}});
}

}  // namespace meshfuse
