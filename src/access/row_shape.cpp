#include "access/row_shape.h"

#include <utility>

#include "access/ownership.h"
#include "ir/layout.h"
#include "ir/ops/reduce.h"
#include "ir/sizes.h"

namespace meshfuse {

LocalShape largest_share(const Node& node) {
  const Layout& layout = node.layout;
  LocalShape sizes;
  for (const int dim : sequence(node.shape.size())) {
    const int64_t extent = node.shape[dim].value();
    const bool is_split = layout.mesh && !layout.splits[dim].empty();
    int64_t& most = sizes.emplace_back(is_split ? 0 : extent);
    if (!is_split) continue;
    for_each_place(*layout.mesh, axes_of(layout, layout.splits[dim]),
                   std::vector<int>(layout.mesh->axes().size()),
                   [&](const std::vector<int>& place) {
                     most = std::max(most, size_of(owned_indices(layout, dim, extent, place)));
                   });
  }
  return sizes;
}

std::optional<int> innermost_dim(const Node& node) {
  const LocalShape sizes = largest_share(node);
  std::vector<int> order = allocation_order(node.layout, sizes.size());
  std::erase_if(order, [&](int dim) { return sizes[dim] <= 1; });
  return order.empty() ? std::nullopt : std::optional(order.back());
}

RowShape row_shape(const Node& node, const Graph& graph) {
  const Node& operand = graph[node.operands[0]];
  const std::optional<int> innermost = innermost_dim(operand);
  LocalShape across = largest_share(operand);
  RowShape shape = {1, 1, !innermost};
  for (const int dim : reduced_dims(node, graph)) {
    shape.length *= std::exchange(across[dim], 1);
    shape.runs_along_rows = shape.runs_along_rows || dim == innermost;
  }
  shape.rows = product(across);
  return shape;
}

}  // namespace meshfuse
