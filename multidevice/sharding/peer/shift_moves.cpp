#include "sharding/peer/shift_moves.h"

#include <algorithm>
#include <utility>

#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/reduction.h"
#include "sharding/cost.h"
#include "sharding/passes.h"
#include "sharding/peer/direct.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

constexpr size_t kMostOpsPassed = 128;

// The ops that follow a move, as far as they can be placed as its source is.
class Followers {
 public:
  Followers(const Graph& graph, const Machine& machine)
      : graph_(graph), machine_(machine), users_(graph.users()) {}

  // The last of them is the only one that other ops use. Just the move if there are none.
  std::map<ValueId, Placement> of(ValueId move) const {
    const Layout& source = graph_[graph_[move].operands[0]].layout;
    const int64_t most_bytes = wire_bytes(source, graph_[move]);
    std::map<ValueId, Placement> placed = {{move, {ownership_of(source), {}}}};
    placed[move].layout.order = allocation_order(source, source.splits.size());
    ValueId end = move;
    std::set<ValueId> waiting;
    for (ValueId id = move;
         !users_[id].contains(id) && !graph_[id].cut && placed.size() < kMostOpsPassed;) {
      waiting.insert_range(users_[id]);
      if (waiting.empty()) break;
      id = waiting.extract(waiting.begin()).value();
      std::optional<Placement> placement = placed_after(id, placed);
      if (!placement) break;
      const Layout& layout = placed.emplace(id, std::move(*placement)).first->second.layout;
      if (waiting.empty() && wire_bytes(layout, graph_[id]) <= most_bytes &&
          (wire_bytes(layout, graph_[id]) == 0 || is_direct(layout, graph_[id], machine_)))
        end = id;
    }
    placed.erase(placed.upper_bound(end), placed.end());
    return placed;
  }

 private:
  std::optional<Placement> placed_after(ValueId id,
                                        const std::map<ValueId, Placement>& placed) const {
    using enum OpKind;
    const Node& node = graph_[id];
    const OpKind kind = node.op->kind;
    if ((kind != Elementwise && kind != Cast && kind != Where && kind != Move && kind != Reshape &&
         kind != Reduce) ||
        !node.schedule.empty() || !partial_axes(node.layout).empty())
      return std::nullopt;
    Offer offer;
    for (const ValueId operand : node.operands) {
      const auto found = placed.find(operand);
      offer.operands.push_back(found != placed.end() ? &found->second.layout
                                                     : &graph_[operand].layout);
    }
    const std::vector<size_t> leaders = leaders_of(node, graph_, offer.operands);
    offer.leader =
        *std::ranges::find_if(leaders, [&](size_t k) { return placed.contains(node.operands[k]); });
    std::optional<Placement> placement = place(node, graph_, offer);
    if (!placement || !partial_axes(placement->layout).empty()) return std::nullopt;
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const Layout& present = *offer.operands[k];
      const Shape shape = values_of(graph_[node.operands[k]].shape);
      if (!present.mesh || same_shares(present, placement->needs[k], shape)) continue;
      // A rank's part of a stored value is a view, but that of any other would take a kernel.
      const OpKind maker = graph_[node.operands[k]].op->kind;
      if ((maker != Input && maker != Matmul) || !partial_axes(present).empty() ||
          elements_moved(present, placement->needs[k], shape) > 0)
        return std::nullopt;
    }
    return placement;
  }

  const Graph& graph_;
  const Machine& machine_;
  std::vector<std::set<ValueId>> users_;
};

// The ops from an input to a move's source, placed as its result is. None if anything else uses one
// of them, or they use anything else.
std::map<ValueId, Placement> leaders_to(ValueId move, const Graph& graph,
                                        const std::vector<std::set<ValueId>>& users) {
  using enum OpKind;
  std::map<ValueId, Placement> placed;
  std::map<ValueId, Layout> wanted = {{graph[move].operands[0], ownership_of(graph[move].layout)}};
  while (wanted.size() > 1 || graph[wanted.begin()->first].op->kind != Input) {
    const auto entry = wanted.extract(std::prev(wanted.end()));
    const Node& node = graph[entry.key()];
    const OpKind kind = node.op->kind;
    const auto is_placed = [&](ValueId user) { return user == move || placed.contains(user); };
    if ((kind != Elementwise && kind != Cast && kind != Where && kind != Move) || node.is_pinned ||
        node.cut || !node.schedule.empty() || placed.size() >= kMostOpsPassed ||
        !std::ranges::all_of(users[entry.key()], is_placed))
      return {};
    Offer offer;
    offer.wanted = &entry.mapped();
    for (const ValueId operand : node.operands) offer.operands.push_back(&graph[operand].layout);
    offer.leader = leaders_of(node, graph, offer.operands).at(0);
    const std::optional<Placement> placement = place(node, graph, offer);
    if (!placement) return {};
    for (size_t k = 0; k < node.operands.size(); ++k) {
      if (!offer.operands[k]->mesh) continue;
      const Layout needed = ownership_of(placement->needs[k]);
      // Two layouts would take two moves.
      if (wanted.emplace(node.operands[k], needed).first->second != needed) return {};
    }
    placed.emplace(entry.key(), *placement);
  }
  Node input = graph[wanted.begin()->first];
  const Layout stored = std::exchange(input.layout, wanted.begin()->second);
  const bool suits =
      stored.strides.empty() && partial_axes(stored).empty() &&
      wire_bytes(stored, input) <= wire_bytes(graph[graph[move].operands[0]].layout, graph[move]);
  return suits ? placed : std::map<ValueId, Placement>();
}

}  // namespace

Graph put_off_moves(const Graph& graph, const Machine& machine) {
  const Followers followers(graph, machine);
  std::map<ValueId, Placement> earlier;
  std::set<ValueId> ends;
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (!is_direct(id, graph, machine) || graph[id].layout.preimage ||
        !partial_axes(graph[graph[id].operands[0]].layout).empty())
      continue;
    std::map<ValueId, Placement> placed = followers.of(id);
    const auto is_taken = [&](const auto& entry) { return earlier.contains(entry.first); };
    if (placed.size() == 1 || std::ranges::any_of(placed, is_taken)) continue;
    ends.insert(placed.rbegin()->first);
    earlier.merge(placed);
  }
  Graph result;
  ValueId id = 0;
  rewrite(graph, result, [&](Node node) {
    const auto found = earlier.find(id++);
    if (found == earlier.end()) return result.append(std::move(node));
    Node moved = node.op->kind == OpKind::Reshard ? as_copy_of(node, node.operands[0]) : node;
    moved.used_on = std::make_shared<Layout>(std::exchange(moved.layout, found->second.layout));
    moved.needs = found->second.needs;
    moved.reason += "; computed before the move that leads there";
    if (!ends.contains(found->first)) return result.append(std::move(moved));
    moved.name.clear();
    moved.cut = false;
    return result.append(as_copy_of(std::move(node), result.append(std::move(moved))));
  });
  return insert_reshards(result);
}

Graph advance_moves(const Graph& graph, const Machine& machine) {
  const std::vector<std::set<ValueId>> users = graph.users();
  std::map<ValueId, Placement> later;
  std::set<ValueId> moves;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!is_direct(id, graph, machine) || node.layout.preimage ||
        node.layout.mesh != graph[node.operands[0]].layout.mesh ||
        (users[id].contains(id) && !shares_sectors(id, graph)))
      continue;
    std::map<ValueId, Placement> placed = leaders_to(id, graph, users);
    // A view is loaded from where it lies in any case.
    const auto computes = [&](const auto& entry) {
      return graph[entry.first].op->kind != OpKind::Move;
    };
    if (std::ranges::none_of(placed, computes)) continue;
    moves.insert(id);
    later.merge(placed);
  }
  if (moves.empty()) return graph;
  Graph result;
  ValueId id = 0;
  rewrite(graph, result, [&](Node node) {
    if (const auto found = later.find(id); found != later.end()) {
      node.layout = found->second.layout;
      node.needs = found->second.needs;
      node.reason += "; computed after the move that follows";
    }
    return result.append(moves.contains(id++) ? as_copy_of(node, node.operands[0]) : node);
  });
  return insert_reshards(result);
}

}  // namespace meshfuse
