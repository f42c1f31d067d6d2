#include <algorithm>

#include "ir/layout.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/reduction.h"
#include "sharding/passes.h"

namespace meshfuse {
namespace {

// A copy needs its operand in its own shares, and leaves pending what its own layout does.
Layout need_of_copy(const Node& node, const Node& operand) {
  Layout needed = ownership_of(node.layout);
  needed.order = operand.layout.order;
  if (are_pending_alike(operand.layout, needed)) return needed;
  needed = resolved(needed);
  const std::vector<int> pending = partial_axes(operand.layout);
  const std::vector<int> allowed = partial_axes(node.layout);
  const bool stays = operand.layout.pending == node.layout.pending &&
                     std::ranges::includes(allowed, pending) &&
                     same_shares(resolved(operand.layout), needed, values_of(operand.shape));
  return stays ? operand.layout : needed;
}

bool is_copy(const Node& node) {
  return node.op->name == "copy" || node.op->kind == OpKind::Addend;
}

// The layout in which `node` needs an operand, unless the operand has those shares.
std::optional<Layout> unmet_need(const Node& node, const Graph& graph, size_t k) {
  const Node& operand = graph[node.operands[k]];
  if (!operand.layout.mesh || node.op->kind == OpKind::Reshard) return std::nullopt;
  const Layout needed = is_copy(node) ? need_of_copy(node, operand) : node.needs[k];
  return same_shares(operand.layout, needed, values_of(operand.shape)) ? std::nullopt
                                                                       : std::optional(needed);
}

class Inserter {
 public:
  explicit Inserter(Graph& result) : result_(result) {}

  ValueId add(Node node) {
    const std::vector<int> pending = partial_axes(node.layout);
    for (size_t k = 0; k < node.operands.size(); ++k) {
      ValueId& operand = node.operands[k];
      const std::optional<Layout> needed = unmet_need(node, result_, k);
      if (!needed) continue;
      // An op that was to keep a sum pending makes addends of it, if it was resolved after all.
      if (!partial_axes(*needed).empty()) {
        Node moved = moved_node(operand, *needed, node);
        operand = are_pending_alike(result_[operand].layout, *needed)
                      ? append_reshard(std::move(moved))
                      : add(std::move(moved));
        continue;
      }
      operand = toward(operand, *needed, node);
      if (!unmet_need(node, result_, k)) continue;
      const std::optional<ValueId> earlier = find_moved(operand, *needed);
      if (!earlier) operand = nearest_holder(operand, *needed);
      if (!earlier && is_copy(node) && pending.empty()) return add_reshard(std::move(node));
      operand = earlier ? *earlier : add_reshard(moved_node(operand, *needed, node));
    }
    if (is_copy(node) && pending != partial_axes(result_[node.operands[0]].layout))
      node.op = &find_op("<addend>");
    return result_.append(std::move(node));
  }

 private:
  // The value from which one step leads to `layout`. A partial value is reduced only once.
  ValueId toward(ValueId value, const Layout& layout, const Node& user) {
    if (partial_axes(result_[value].layout).empty()) return value;
    const Shape shape = values_of(result_[value].shape);
    const auto [narrowed, is_first] = narrowed_.try_emplace(value, value);
    if (!is_first) return moved_[narrowed->second].at(0);
    const Layout part = narrowed_layout(result_[value].layout, layout, shape);
    if (!same_shares(part, result_[value].layout, shape))
      value = narrowed->second = append_reshard(moved_node(value, part, user));
    const Layout reduced = reduced_layout(result_[value].layout, layout, shape);
    return ownership_of(reduced) == ownership_of(layout)
               ? value
               : add_reshard(moved_node(value, reduced, user));
  }

  std::optional<ValueId> find_moved(ValueId value, const Layout& layout) {
    for (const ValueId id : moved_[value]) {
      if (same_shares(result_[id].layout, layout, values_of(result_[id].shape))) return id;
    }
    return std::nullopt;
  }

  // The value, or an earlier move of it after which no rank lacks what it has in `layout`.
  ValueId nearest_holder(ValueId value, const Layout& layout) {
    const auto suffices = [&](ValueId id) {
      const Node& holder = result_[id];
      return !holder.layout.preimage &&
             elements_moved(holder.layout, layout, values_of(holder.shape)) == 0;
    };
    const std::vector<ValueId>& moves = moved_[value];
    const auto found = std::ranges::find_if(moves, suffices);
    return found == moves.end() || suffices(value) ? value : *found;
  }

  Node moved_node(ValueId value, const Layout& layout, const Node& user) const {
    Node node = result_.copy_of(
        value, layout,
        formatted("{} needs it there", user.name.empty() ? user.op->name : user.name));
    node.source = user.source;
    return node;
  }

  ValueId add_reshard(Node node) {
    moved_[node.operands[0]].push_back(result_.size());
    return append_reshard(std::move(node));
  }

  ValueId append_reshard(Node node) {
    node.op = &find_op("<reshard>");
    return result_.append(std::move(node));
  }

  Graph& result_;
  // Where each value has gone with nothing pending.
  std::map<ValueId, std::vector<ValueId>> moved_;
  // For each partial value that has been reduced, the part of it that was.
  std::map<ValueId, ValueId> narrowed_;
};

}  // namespace

Graph insert_reshards(const Graph& graph) {
  Graph result;
  Inserter inserter(result);
  rewrite(graph, result, [&](Node node) { return inserter.add(std::move(node)); });
  return result;
}

Graph absorb_copies(Graph graph) {
  const std::vector<int> uses = graph.live_uses();
  for (Node& node : graph.nodes) {
    if (node.op->name != "copy" || uses[node.operands[0]] != 1 || !node.schedule.empty()) continue;
    const Node& call = graph[node.operands[0]];
    if (!is_library_call(call) || !call.layout.mesh || call.cut) continue;
    std::tie(node.op, node.own_op, node.operands, node.integers, node.real, node.needs) =
        std::tie(call.op, call.own_op, call.operands, call.integers, call.real, call.needs);
  }
  return graph;
}

void verify_operands_are_local(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (size_t k = 0; k < node.operands.size(); ++k) MF_ASSERT(!unmet_need(node, graph, k));
  }
}

}  // namespace meshfuse
