#include "sharding/rules.h"

#include <algorithm>
#include <set>

#include "access/ownership.h"
#include "base/text.h"
#include "ir/layout.h"
#include "ir/ops/reduce.h"
#include "ir/sizes.h"
#include "reshard/intersection.h"

namespace meshfuse {
namespace {

bool divides_dim(const Layout& layout, int dim) {
  return std::any_of(layout.splits[dim].begin(), layout.splits[dim].end(),
                     [&](const Split& split) { return ranks_along(layout, split) > 1; });
}

[[noreturn]] void refuse(const Node& node, const Node& operand, const std::string& action) {
  throw UsageError(fmt::format(
      "{}: {} of {} on {} would move elements between ranks, which {} cannot do. Pin a copy of "
      "the operand to a layout that leaves them in place",
      node.op->name, action, bracketed(operand.shape), ownership_of(operand.layout).to_string(),
      node.op->name));
}

// The operand's order in memory, with the dimensions that it lacks outermost.
std::vector<int> inherited_order(const Node& node, const Graph& graph, size_t k) {
  const Node& operand = graph[node.operands[k]];
  const Factors factors = node.op->factors(node, graph, k);
  std::vector<int> order = sequence(node.shape.size());
  for (const int dim : allocation_order(operand.layout, operand.shape.size())) {
    const std::optional<int> image = node.op->kind == OpKind::Resize ? dim : factors[dim];
    if (!image) continue;
    std::erase(order, *image);
    order.push_back(*image);
  }
  return std::is_sorted(order.begin(), order.end()) ? std::vector<int>() : order;
}

// The operands that have a mesh, the largest first.
std::vector<size_t> placed_operands(const Node& node, const Graph& graph) {
  std::vector<size_t> placed;
  for (size_t k = 0; k < node.operands.size(); ++k) {
    if (graph[node.operands[k]].layout.mesh) placed.push_back(k);
  }
  const auto bytes = [&](size_t k) {
    return product(values_of(graph[node.operands[k]].shape)) *
           size_of(graph[node.operands[k]].type);
  };
  // Rows are reduced where they lie.
  if (works_on_rows(node)) return placed;
  std::stable_sort(placed.begin(), placed.end(),
                   [&](size_t a, size_t b) { return bytes(a) > bytes(b); });
  return placed;
}

// The dimension that an op does not carry by a factor, and so cannot reshard for itself.
void place_own_dim(Node& node, const Graph& graph) {
  const bool looks_up = node.op->kind == OpKind::Lookup;
  if (!looks_up && node.op->kind != OpKind::Resize) return;
  const int dim = looks_up ? looked_up_dim(node, graph) : node.op->resize(node, graph).dim;
  for (size_t k = 0; k < (looks_up ? 1 : node.operands.size()); ++k) {
    const Node& operand = graph[node.operands[k]];
    if (!operand.layout.mesh || operand.shape.empty() || operand.layout.splits[dim].empty())
      continue;
    const std::optional<std::vector<Split>> splits =
        looks_up ? std::nullopt : resized_splits(node, graph, *node.layout.mesh);
    if (splits) {
      node.layout.splits[dim] = *splits;
      return;
    }
    if (divides_dim(operand.layout, dim)) refuse(node, operand, fmt::format("dimension {}", dim));
  }
}

// Each rank reduces its own share. What is left to do is pending, or is a dimension of parts.
void place_reduction(Node& node, const Graph& graph) {
  for (const Split& split : splits_along_rows(node, graph)) {
    if (node.op->kind == OpKind::ReduceParts || node.op->kind == OpKind::SegmentParts) {
      node.layout.splits[reduced_dims(node, graph)[0]].push_back({split.axis});
    } else {
      node.layout.partial.push_back(split.axis);
      if (reduces(node)) node.layout.pending = node.op->name;
    }
  }
}

}  // namespace

std::vector<Split> splits_along_rows(const Node& node, const Graph& graph) {
  const Layout& layout = graph[node.operands[0]].layout;
  std::vector<Split> splits;
  if (!layout.mesh) return splits;
  for (const int dim : reduced_dims(node, graph)) {
    std::copy_if(layout.splits[dim].begin(), layout.splits[dim].end(), std::back_inserter(splits),
                 [&](const Split& split) { return ranks_along(layout, split) > 1; });
  }
  return splits;
}

// Larger operands choose first, so that where two conflict the smaller one moves.
void infer_layout(Node& node, const Graph& graph) {
  const std::vector<size_t> placed = placed_operands(node, graph);
  node.layout = {};
  if (placed.empty()) return;
  const Node& largest = graph[node.operands[placed[0]]];
  node.layout = replicated(*largest.layout.mesh, node.shape.size());
  node.reason = "follows " + (largest.name.empty() ? "its largest operand" : largest.name);
  if (node.op->kind == OpKind::Reshape) {
    const auto splits =
        reshaped_splits(largest.layout, values_of(largest.shape), values_of(node.shape));
    if (!splits) refuse(node, largest, "making " + bracketed(node.shape) + " out");
    node.layout.splits = *splits;
    return;
  }
  node.layout.order = inherited_order(node, graph, placed[0]);
  place_own_dim(node, graph);
  std::set<std::string> used;
  for (const std::vector<Split>& splits : node.layout.splits) {
    for (const Split& split : splits) used.insert(split.axis);
  }
  if (reduces(node) || sums_segments(node)) place_reduction(node, graph);
  if (node.op->kind == OpKind::Statistic && node.op->factors == reduce_factors) {
    for (const Split& split : splits_along_rows(node, graph)) used.insert(split.axis);
  }
  for (const size_t k : placed) {
    const Layout& layout = graph[node.operands[k]].layout;
    if (!(*layout.mesh == *node.layout.mesh)) continue;
    const Factors factors = node.op->factors(node, graph, k);
    for (size_t dim = 0; dim < factors.size(); ++dim) {
      if (!factors[dim] || !node.layout.splits[*factors[dim]].empty()) continue;
      for (const Split& split : layout.splits[dim]) {
        if (!used.insert(split.axis).second) break;
        node.layout.splits[*factors[dim]].push_back(split);
      }
    }
  }
}

Layout needed_layout(const Node& node, const Graph& graph, size_t operand) {
  const Layout& present = graph[node.operands[operand]].layout;
  if (node.op->kind == OpKind::Reshape) return resolved(present);
  Layout needed = replicated(*node.layout.mesh, present.splits.size());
  needed.order = present.order;
  const Factors factors = node.op->factors(node, graph, operand);
  for (size_t dim = 0; dim < factors.size(); ++dim) {
    if (factors[dim]) {
      needed.splits[dim] = node.layout.splits[*factors[dim]];
    } else if ((node.op->kind == OpKind::Resize && !node.layout.splits[dim].empty()) ||
               ((works_on_rows(node) || node.op->kind == OpKind::OwnPart) && operand == 0)) {
      needed.splits[dim] = present.splits[dim];
    } else if (const Layout& terms = graph[node.operands[0]].layout;
               sums_segments(node) && terms.mesh) {
      needed.splits[dim] = terms.splits[reduced_dims(node, graph)[dim]];
    }
  }
  // A copy leaves pending what its own layout does.
  const std::vector<int> pending = partial_axes(present);
  const std::vector<int> allowed = partial_axes(node.layout);
  const bool stays =
      (node.op->kind == OpKind::Move || node.op->kind == OpKind::Addend) &&
      present.pending == node.layout.pending &&
      std::includes(allowed.begin(), allowed.end(), pending.begin(), pending.end()) &&
      !pending.empty() &&
      same_shares(resolved(present), needed, values_of(graph[node.operands[operand]].shape));
  return stays ? present : needed;
}

}  // namespace meshfuse
