#include "sharding/turn_tables.h"

#include "access/row_shape.h"
#include "base/gpu.h"
#include "base/integer.h"
#include "ir/layout.h"
#include "ir/ops/op.h"

namespace meshfuse {
namespace {

// Fewer come from the cache in less time than a second kernel takes.
constexpr int64_t kFewestLookedUp = 1 << 20;

bool gains_from_turning(const Node& lookup, const Graph& graph) {
  const Node& table = graph[lookup.operands[0]];
  const int dim = dim_of(lookup, graph);
  if (!table.layout.mesh || innermost_dim(table) != dim || !table.layout.splits[dim].empty() ||
      !partial_axes(table.layout).empty())
    return false;
  const LocalShape share = largest_share(table);
  const int64_t row = product(LocalShape(share.begin() + dim + 1, share.end()));
  const int64_t read = product(largest_share(lookup));
  return row * size_of(table.type) >= kSectorBytes && read >= kFewestLookedUp &&
         read * kSectorBytes >= 3 * product(share) * size_of(table.type);
}

}  // namespace

Graph turn_tables(const Graph& graph) {
  Graph result;
  rewrite(graph, result, [&](Node node) {
    if (node.op->name == "index_select" && gains_from_turning(node, result)) {
      ValueId& table = node.operands[0];
      Node turned =
          result.copy_of(table, ownership_of(result[table].layout), "its rows are looked up");
      turned.cut = turned.is_pinned = true;
      table = result.append(std::move(turned));
    }
    return result.append(std::move(node));
  });
  return result;
}

}  // namespace meshfuse
