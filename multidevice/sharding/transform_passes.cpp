#include <algorithm>

#include "access/matrices.h"
#include "access/ownership.h"
#include "ir/builder.h"
#include "ir/ops/library_nodes.h"
#include "meshfuse/ops.h"
#include "sharding/passes.h"
#include "sharding/rules.h"
#include "sharding/search.h"

namespace meshfuse {
namespace {

bool is_transform(const Node& node) { return node.op->kind == OpKind::Transform; }

// The longest runs of transforms in which each `is_link` and is all that uses the one before.
template <class IsLink>
std::vector<std::vector<ValueId>> chains_in(const Graph& graph, IsLink is_link) {
  const std::vector<int> uses = graph.live_uses();
  std::vector<std::vector<ValueId>> chains;
  std::map<ValueId, size_t> ends;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (uses[id] == 0 || !is_transform(node)) continue;
    const ValueId before = node.operands[0];
    const bool follows = ends.contains(before) && uses[before] == 1 && is_link(graph[before], node);
    if (!follows) chains.emplace_back();
    chains[ends[id] = follows ? ends[before] : chains.size() - 1].push_back(id);
  }
  return chains;
}

// Where the program says that a value is to be, if it does.
Layout stated_layout(ValueId value, const Graph& graph) {
  const auto output = std::ranges::find(graph.outputs, value, &Output::value);
  return graph[value].layout.mesh || output == graph.outputs.end() ? graph[value].layout
                                                                   : output->layout;
}

// A library call leaves the next dimension in memory innermost, going either way round. False if
// the order stays.
bool order_chain(const std::vector<ValueId>& chain, const Layout& from, Graph& graph) {
  const Layout to = stated_layout(chain.back(), graph);
  const std::vector<int> order = allocation_order(from, graph[chain[0]].shape.size());
  const auto is_split = [&](const Layout& layout, int dim) {
    return !same_indices(layout, dim, Layout(), 0, graph[chain[0]].shape[dim].value());
  };
  std::vector<TransformNode> steps;
  for (const ValueId id : chain) steps.emplace_back(graph[id]);
  const bool goes_inward = !is_transform(graph[graph[chain[0]].operands[0]]) &&
                           !contains(steps, order.back(), &TransformNode::dim);
  std::ranges::stable_sort(steps, {}, [&](const TransformNode& step) {
    const int place = position_of(order, step.dim);
    if (is_split(from, step.dim)) return std::pair(1, is_split(to, step.dim) ? 0 : 1);
    return std::pair(0, goes_inward ? place : -place);
  });
  bool changes = false;
  for (size_t k = 0; k < chain.size(); ++k) {
    changes = changes || TransformNode(graph[chain[k]]).dim != steps[k].dim;
    graph.nodes[chain[k]].integers = {{steps[k].dim}, {steps[k].length}, {steps[k].is_inverse}};
  }
  return changes;
}

// Whether a kernel writes it for the library, and so can compute and order it at no cost.
bool is_written_for_call(ValueId value, const Graph& graph) {
  if (graph[value].op->kind == OpKind::Reshard) return !graph[value].is_pinned;
  for (; !graph[value].is_pinned && !is_library_call(graph[value]);
       value = graph[value].operands[0]) {
    if (!is_view_op(graph[value], graph)) return graph[value].op->kind != OpKind::Reshard;
  }
  return false;
}

ValueId add_division(ValueId value, const Size& count, const std::shared_ptr<Graph>& graph) {
  const ValueId product = (Value(graph, value) * (1.0 / as_value(graph, count))).id();
  follow_operands(graph->nodes[product], *graph, /*stays_pending=*/false);
  graph->nodes[product].source = (*graph)[value].source;
  return product;
}

Graph with_divisions(const Graph& graph) {
  std::map<ValueId, Size> before;
  std::map<ValueId, Size> after;
  for (const auto& chain :
       chains_in(graph, [](const Node& a, const Node&) { return !a.is_pinned; })) {
    Size count = 1;
    for (const ValueId id : chain) {
      if (const TransformNode step(graph[id]); step.is_inverse) count = count * step.length;
    }
    const Node& first = graph[chain[0]];
    // A transform to reals destroys its operand, so that is copied in any case.
    const bool is_free =
        is_written_for_call(first.operands[0], graph) || category_of(first.type) == Category::Real;
    if (!count.is(1)) (is_free ? before[chain[0]] : after[chain.back()]) = count;
  }
  const auto result = std::make_shared<Graph>();
  ValueId next = 0;
  rewrite(graph, *result, [&](Node node) {
    const ValueId id = next++;
    if (before.contains(id)) node.operands = {add_division(node.operands[0], before[id], result)};
    if (!after.contains(id)) return result->append(std::move(node));
    Node undivided = node;
    undivided.name.clear();
    undivided.cut = undivided.is_pinned = false;
    undivided.schedule.clear();
    const ValueId product = add_division(result->append(std::move(undivided)), after[id], result);
    return result->append(as_copy_of(std::move(node), product));
  });
  return std::move(*result);
}

std::vector<int> with_innermost(std::vector<int> order, int dim) {
  std::erase(order, dim);
  order.push_back(dim);
  return order;
}

// Strided lines cost a library from 1.2 to 4 passes, but a copy for it always costs a whole one
// more. So it writes or reads them where the batch keeps its order, and nowhere else.
void choose_orders(Graph& graph) {
  std::map<ValueId, ValueId> next;
  for (const auto& chain : chains_in(graph, [](const Node&, const Node&) { return true; })) {
    for (size_t k = 1; k < chain.size(); ++k) next[chain[k - 1]] = chain[k];
  }
  const auto order_of = [&](ValueId id) {
    return allocation_order(graph[id].layout, graph[id].shape.size());
  };
  const auto set = [&](ValueId id, const std::vector<int>& order) {
    graph.nodes[id].layout.order = std::ranges::is_sorted(order) ? std::vector<int>() : order;
  };
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (!is_transform(graph[id])) continue;
    const int dim = TransformNode(graph[id]).dim;
    const ValueId operand = graph[id].operands[0];
    const int later = next.contains(id) ? TransformNode(graph[next[id]]).dim : -1;
    if (is_written_for_call(operand, graph)) {
      std::vector<int> order = order_of(graph[id].is_pinned ? id : operand);
      if (later >= 0 && !graph[id].is_pinned) {
        order = with_innermost(order_of(graph[next[id]].is_pinned ? next[id] : operand), later);
        std::rotate(order.begin(), order.end() - 1, order.end());
      }
      set(operand, with_innermost(order, dim));
    }
    if (graph[id].is_pinned) continue;
    std::vector<int> order = with_innermost(order_of(operand), dim);
    if (order.size() > 1 && later == order[order.size() - 2] && later != order[0])
      std::rotate(order.begin(), order.end() - 1, order.end());
    set(id, order);
  }
}

}  // namespace

Graph order_transforms(Graph graph, const Machine& machine) {
  auto chains = chains_in(graph, [&](const Node& a, const Node& b) {
    return a.layout == Layout() && !a.cut && a.schedule.empty() && a.type == b.type &&
           a.type == graph[a.operands[0]].type;
  });
  std::erase_if(chains, [](const auto& chain) { return chain.size() == 1; });
  // A chain's order moves those after it, so layouts are searched again, but only so often.
  constexpr int kMostSearches = 16;
  std::vector<std::optional<Choice>> choices;
  std::vector<bool> is_stale(graph.size(), true);
  for (int searches = 0; const std::vector<ValueId>& chain : chains) {
    const ValueId operand = graph[chain[0]].operands[0];
    if (is_stale[operand] && searches++ < kMostSearches) {
      choices = choose_placements(graph, machine);
      is_stale.assign(graph.size(), false);
    }
    const bool is_stated = graph[operand].layout.mesh || !choices[operand];
    if (!order_chain(chain, is_stated ? graph[operand].layout : choices[operand]->unwished, graph))
      continue;
    is_stale[chain[0]] = true;
    for (ValueId id = chain[0]; id < graph.size() && searches < kMostSearches; ++id) {
      for (const ValueId earlier : graph[id].operands)
        is_stale[id] = is_stale[id] || is_stale[earlier];
    }
  }
  return graph;
}

Graph settle_transforms(const Graph& graph) {
  Graph result = with_divisions(graph);
  choose_orders(result);
  return result;
}

}  // namespace meshfuse
