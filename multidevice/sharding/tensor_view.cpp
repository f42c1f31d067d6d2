#include "sharding/tensor_view.h"

#include "ir/ops/op.h"

namespace meshfuse {

Piece TensorView::within(const Piece& piece) const {
  Piece viewed = piece;
  for (size_t d = 0; d < dims.size(); ++d) viewed.dims[d] = piece.dims[dims[d]];
  return viewed;
}

std::optional<TensorView> view_of(ValueId value, const Graph& graph,
                                  const std::function<bool(ValueId)>& is_tensor) {
  std::vector<int> dims = sequence(graph[value].shape.size());
  for (; !is_tensor(value); value = graph[value].operands[0]) {
    const Node& node = graph[value];
    if (node.op->kind != OpKind::Move || !graph[node.operands[0]].layout.mesh) return std::nullopt;
    const Factors factors = node.op->factors(node, graph, 0);
    if (factors.size() != dims.size() || contains(factors, std::optional<int>()))
      return std::nullopt;
    for (int& dim : dims) dim = position_of(factors, dim);
  }
  return TensorView{value, dims};
}

}  // namespace meshfuse
