#include <algorithm>

#include "access/row_shape.h"
#include "base/gpu.h"
#include "base/integer.h"
#include "ir/layout.h"
#include "ir/ops/reduce.h"
#include "schedule/geometry.h"
#include "sharding/passes.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

// Fewer come from the cache in less time than a second kernel takes.
constexpr int64_t kFewestLookedUp = 1 << 20;
constexpr int kMostOpsBack = 32;

// A reshape's result is row-major by its layout, but is read where its operand lies.
bool is_innermost(ValueId value, std::optional<int> dim, const Graph& graph) {
  for (int passed = 0; dim && passed < kMostOpsBack; ++passed) {
    const Node& node = graph[value];
    if (innermost_dim(node) == dim) return true;
    if (node.cut || node.operands.empty() || is_library_call(node) || works_on_rows(node)) break;
    const std::vector<Size>& before = graph[value = node.operands[0]].shape;
    if (node.op->kind != OpKind::Reshape) {
      dim = node.op->factors ? dim_in_operand(node, graph, 0, *dim) : std::nullopt;
    } else if (std::ranges::mismatch(before, node.shape).in1 <=
               before.begin() + std::min<int64_t>(*dim, std::ssize(before))) {
      break;
    }
  }
  return false;
}

bool gains_from_turning(const Node& lookup, const Graph& graph, bool has_rows) {
  if (lookup.op->name != "index_select") return false;
  const Node& table = graph[lookup.operands[0]];
  const int dim = dim_of(lookup, graph);
  if (!table.layout.mesh || !is_innermost(lookup.operands[0], dim, graph) ||
      !table.layout.splits[dim].empty() || !partial_axes(table.layout).empty())
    return false;
  const LocalShape share = largest_share(table);
  // A kernel with rows has no tile to pick into, and picking single bytes is slower than two
  // passes.
  if (share[dim] <= kMostPickedNearby && size_of(table.type) > 1 && !has_rows) return false;
  const int64_t row = product(LocalShape(share.begin() + dim + 1, share.end()));
  const int64_t read = product(largest_share(lookup));
  return row * size_of(table.type) >= kSectorBytes && read >= kFewestLookedUp &&
         read * kSectorBytes >= 3 * product(share) * size_of(table.type);
}

}  // namespace

Graph turn_tables(Graph graph) {
  const bool has_rows = std::ranges::any_of(graph.nodes, works_on_rows);
  const auto gains = [&](const Node& node) { return gains_from_turning(node, graph, has_rows); };
  if (std::ranges::none_of(graph.nodes, gains)) return graph;
  Graph result;
  rewrite(graph, result, [&](Node node) {
    if (gains_from_turning(node, result, has_rows)) {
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
