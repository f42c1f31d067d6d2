#include "access/row_shape.h"

#include <algorithm>
#include <utility>

#include "access/ownership.h"
#include "ir/layout.h"
#include "ir/ops/reduce.h"
#include "ir/sizes.h"

namespace meshfuse {

LocalShape largest_share(const Node& node) {
  return mapped<LocalShape>(sequence(node.shape.size()), [&](int dim) {
    return largest_extent(node.layout, dim, node.shape[dim].value());
  });
}

std::optional<int> innermost_dim(const Node& node) {
  const LocalShape sizes = largest_share(node);
  std::vector<int> order = allocation_order(node.layout, sizes.size());
  std::erase_if(order, [&](int dim) { return sizes[dim] <= 1; });
  return order.empty() ? std::nullopt : std::optional(order.back());
}

RowShape row_shape(const Node& node, const Graph& graph) {
  const Node& operand = graph[node.operands[0]];
  LocalShape across = largest_share(operand);
  RowShape shape = {1, 1, 1};
  const std::vector<int> dims = reduced_dims(node, graph);
  for (const int dim : allocation_order(operand.layout, across.size())) {
    if (across[dim] > 1) shape.abreast = contains(dims, dim) ? 1 : shape.abreast * across[dim];
  }
  for (const int dim : dims) shape.length *= std::exchange(across[dim], 1);
  shape.rows = product(across);
  return shape;
}

}  // namespace meshfuse
