// A halo is no part of a global tensor, so to all but its last users update_halo is a copy.
#include "ir/ops/halo.h"

#include "ir/ops/family.h"

namespace meshfuse {
namespace {

std::map<int, bool> filled_dims(const Node& node) {
  const std::vector<Size>& dims = node.integers[0];
  const std::vector<Size>& flags = node.integers[1];
  MF_USER_CHECK(flags.empty() || flags.size() == dims.size() || flags.size() == node.shape.size(),
                "periodic={} must have true or false for each of the dimensions {}",
                bracketed(flags), bracketed(dims));
  std::map<int, bool> filled;
  for (size_t k = 0; k < dims.size(); ++k) {
    const int dim = checked_dim(dims[k], node.shape);
    const bool is_periodic =
        !flags.empty() &&
        checked_flag("each entry of periodic", flags[flags.size() == dims.size() ? k : dim]);
    MF_USER_CHECK(filled.emplace(dim, is_periodic).second, "{} lists dimension {} twice",
                  bracketed(dims), dim);
  }
  return filled;
}

void infer_update_halo(Node& node, const Graph& graph) {
  infer_copy(node, graph);
  filled_dims(node);
}

}  // namespace

std::optional<HaloUpdate> halo_update_of(ValueId value, const Graph& graph) {
  HaloUpdate update = {-1, {}, {}};
  for (;; value = graph[value].operands[0]) {
    const Node& node = graph[value];
    if (update.widths.empty()) update.widths = node.layout.halo;
    if (node.op->name == "copy") continue;
    if (node.op->name != "update_halo") break;
    update.source = node.operands[0];
    for (const auto& [dim, is_periodic] : filled_dims(node))
      update.dims[dim] = update.dims[dim] || is_periodic;
  }
  if (update.source < 0) return std::nullopt;
  return update;
}

void HaloUpdate::check_widths() const {
  MF_USER_CHECK(!widths.empty() || dims.empty(),
                "update_halo: neither its operand nor its result has a halo(..)");
}

std::vector<Op> halo_ops() {
  using enum Parameter::Kind;
  return {{.name = "update_halo",
           .kind = OpKind::Move,
           .parameters = {{"a"}, {"dims", Integers}, {"periodic", Integers, {}, true}},
           .infer = infer_update_halo,
           .factors = broadcast_factors,
           .evaluate = evaluate_copy,
           .gradient = same_adjoint}};
}

}  // namespace meshfuse
