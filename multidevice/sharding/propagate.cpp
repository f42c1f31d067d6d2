#include <utility>

#include "ir/layout.h"
#include "ir/ops/halo.h"
#include "ir/ops/reduce.h"
#include "ir/sizes.h"
#include "reshard/intersection.h"
#include "sharding/passes.h"
#include "sharding/search.h"

namespace meshfuse {
namespace {

// `wanted`, sharded as the node is if it names no mesh, or else replicated over the first.
Layout completed(Layout wanted, const Node& node, const Graph& graph) {
  if (wanted.mesh) return wanted;
  const Layout shares =
      node.layout.mesh ? node.layout : replicated(graph.meshes[0], node.shape.size());
  wanted.mesh = shares.mesh;
  wanted.splits = shares.splits;
  return wanted;
}

ValueId append_twin(ValueId id, Graph& result) {
  Node copy = as_copy_of(result[id], id);
  copy.cut = false;
  return result.append(std::move(copy));
}

ValueId impose(ValueId id, const Layout& stated, const std::string& reason, Graph& result) {
  const Layout present = result[id].layout;
  const Layout wanted = completed(stated, result[id], result);
  if (!present.mesh || !same_shares(present, wanted, values_of(result[id].shape)))
    id = append_twin(id, result);
  Node& node = result.nodes[id];
  node.layout = wanted;
  node.is_pinned = true;
  if (stated.mesh) node.reason = reason;
  return id;
}

void bring(ValueId& value, const Layout& layout, Graph& result) {
  const Node& present = result[value];
  if (!present.layout.mesh || present.layout.splits != layout.splits ||
      !same_shares(present.layout, layout, values_of(present.shape)))
    value = result.append(result.copy_of(value, layout, "the next op needs it there"));
}

ValueId add_placed(Node node, std::optional<Choice> choice, Graph& result) {
  const Layout pinned = std::exchange(node.layout, {});
  if (node.op->kind == OpKind::Input) {
    node.layout = completed(pinned, node, result);
    node.reason = pinned.mesh ? "declared" : "replicated, as it declares no layout";
    node.is_pinned = true;
    return result.append(std::move(node));
  }
  if (choice && choice->is_computed_at_use) {
    node.used_on = std::make_shared<Layout>(std::move(choice->placement.layout));
  } else if (choice) {
    node.layout = std::move(choice->placement.layout);
    node.needs = std::move(choice->placement.needs);
    node.reason = std::move(choice->reason);
  }
  // Rows are cut into parts by where they lie, and a library or an update takes a rank's share
  // and not the whole of a value that has no mesh. So their operands go to their places first.
  if (works_on_rows(node) || is_library_call(node) || node.op->kind == OpKind::Update) {
    for (size_t k = 0; k < node.needs.size(); ++k) bring(node.operands[k], node.needs[k], result);
  }
  const bool cut = std::exchange(node.cut, false);
  ValueId id = result.append(std::move(node));
  if (pinned != Layout() || cut) id = impose(id, pinned, "pinned", result);
  result.nodes[id].cut = cut;
  return id;
}

void place_output(Output& output, Graph& result) {
  // The input's own buffer is the caller's, and other users of a halo keep its widths.
  if (result[output.value].op->kind == OpKind::Input || halo_update_of(output.value, result))
    output.value = append_twin(output.value, result);
  output.value = impose(output.value, output.layout, "asked for as an output", result);
  output.layout = result[output.value].layout;
}

}  // namespace

Graph propagate_layouts(const Graph& graph, const Machine& machine) {
  const Graph live = without_dead_values(graph);
  std::vector<std::optional<Choice>> choices = choose_placements(live, machine);
  auto choice = choices.begin();
  Graph result;
  rewrite(live, result,
          [&](Node node) { return add_placed(std::move(node), std::move(*choice++), result); });
  for (Output& output : result.outputs)
    in_context(output.source, [&] { place_output(output, result); });
  return result;
}

}  // namespace meshfuse
