#include <algorithm>

#include "ir/layout.h"
#include "ir/ops/library_nodes.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

// Of the batch, the key heads, and the query heads of one key head.
struct HeadSplits {
  std::vector<Split> batch, keys, group, queries;
};

// What keeps the heads of `given` where they are, if anything does. The other axes of `given`, and
// otherwise all, split the key heads.
HeadSplits following(const Layout& given, bool has_query_heads, int64_t keys, int64_t group) {
  HeadSplits splits = {given.splits[0], {}, {}, {}};
  if (given.splits.size() == 1) return splits;
  Layout heads = replicated(*given.mesh, 1);
  heads.splits[0] = given.splits[1];
  const std::optional<Splits> grouped = has_query_heads
                                            ? reshaped_splits(heads, {keys * group}, {keys, group})
                                            : Splits{given.splits[1], {}};
  if (grouped) std::tie(splits.keys, splits.group) = std::tie((*grouped)[0], (*grouped)[1]);
  const size_t kept = splits.keys.size() + splits.group.size();
  for (size_t dim = grouped ? 2 : 1; dim < given.splits.size(); ++dim) {
    for (const Split& split : given.splits[dim])
      (splits.group.empty() && keys > 1 ? splits.keys : splits.group).push_back({split.axis});
  }
  const bool is_as_given =
      grouped && has_query_heads && kept == splits.keys.size() + splits.group.size();
  heads.splits = {splits.keys, splits.group};
  splits.queries =
      is_as_given ? given.splits[1]
                  : reshaped_splits(heads, {keys, group}, {keys * group}).value_or(Splits(1))[0];
  return splits.queries.empty() ? HeadSplits{given.splits[0], {}, {}, {}} : splits;
}

}  // namespace

Placement place_attention(const Node& node, const Graph& graph, const Offer& offer) {
  const AttentionNode call(node);
  const Layout& leader = *offer.operands[offer.leader];
  const int64_t keys = graph[node.operands[1]].shape[1].value();
  const int64_t group = graph[node.operands[0]].shape[1].value() / keys;
  const auto has_key_heads = [](size_t operand) { return operand == 1 || operand == 2; };
  const size_t like = operand_like(call.result);
  const HeadSplits splits =
      following(offer.wanted != nullptr ? *offer.wanted : leader,
                !has_key_heads(offer.wanted != nullptr ? like : offer.leader), keys, group);
  Placement placement;
  for (size_t k = 0; k < node.operands.size(); ++k) {
    const size_t dimensions = graph[node.operands[k]].shape.size();
    Layout& need = placement.needs.emplace_back(replicated(*leader.mesh, dimensions));
    need.splits[0] = splits.batch;
    if (dimensions == 1) continue;
    need.splits[1] = has_key_heads(k) ? splits.keys : splits.queries;
    // The library takes any order in which the width is innermost.
    need.order = allocation_order(*offer.operands[k], dimensions);
    if (need.order.back() != 3 || std::ranges::is_sorted(need.order)) need.order.clear();
  }
  placement.layout = placement.needs[like];
  if (call.result == AttentionResult::Statistics) placement.layout.order.clear();
  for (const Split& split : splits.group) {
    if (has_key_heads(like) && ranks_along(leader, split) > 1)
      placement.layout.partial.push_back(split.axis);
  }
  return placement;
}

}  // namespace meshfuse
