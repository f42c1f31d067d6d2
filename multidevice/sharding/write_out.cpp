#include <algorithm>

#include "ir/ops/op.h"
#include "sharding/passes.h"
#include "sharding/search.h"

namespace meshfuse {
namespace {

Graph write_out(const Graph& graph, OpKind kind,
                const std::vector<std::optional<Choice>>& choices) {
  const auto result = std::make_shared<Graph>();
  size_t position = 0;
  rewrite(graph, *result, [&](Node node) {
    const std::optional<Choice>* const choice = choices.empty() ? nullptr : &choices[position++];
    if (node.op->kind != kind || node.op->write_out == nullptr)
      return result->append(std::move(node));
    const ValueId first = result->size();
    const bool is_placed = choice != nullptr && *choice && !(*choice)->is_computed_at_use;
    node.origin = node.op;
    node.op->write_out(node, result, is_placed ? (*choice)->placement.needs[0] : Layout());
    for (ValueId id = first; id < result->size(); ++id)
      std::tie(result->nodes[id].source, result->nodes[id].origin) =
          std::tie(node.source, node.origin);
    return result->append(std::move(node));
  });
  return std::move(*result);
}

}  // namespace

Graph write_out_ops(const Graph& graph, const Machine& machine) {
  Graph sized = write_out(graph, OpKind::Deferred, {});
  if (std::ranges::none_of(sized.nodes,
                           [](const Node& node) { return node.op->write_out != nullptr; }))
    return sized;
  return write_out(sized, OpKind::Statistic, choose_placements(sized, machine));
}

}  // namespace meshfuse
