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

class Propagation {
 public:
  explicit Propagation(const Graph& graph) { result_.meshes = graph.meshes; }

  ValueId add(Node node, std::optional<Choice> choice) {
    const Layout pinned = node.layout;
    if (node.op->kind == OpKind::Input) {
      node.layout = completed(pinned, Layout(), node);
      node.reason = pinned.mesh ? "declared" : "replicated, as it declares no layout";
      node.is_pinned = true;
      result_.inputs.push_back(result_.size());
      return result_.append(std::move(node));
    }
    node.layout = {};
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
      for (size_t k = 0; k < node.needs.size(); ++k) bring(node.operands[k], node.needs[k]);
    }
    const bool cut = std::exchange(node.cut, false);
    ValueId id = result_.append(std::move(node));
    if (pinned != Layout() || cut) id = impose(id, pinned, pinned.mesh ? "pinned" : "");
    result_.nodes[id].cut = cut;
    return id;
  }

  void deliver(const Output& output, ValueId id) {
    // The input's own buffer is the caller's, and other users of a halo keep its widths.
    if (result_[id].op->kind == OpKind::Input || halo_update_of(id, result_)) id = append_twin(id);
    id = impose(id, output.layout, output.layout.mesh ? "asked for as an output" : "");
    result_.outputs.push_back({output.name, id, result_[id].layout, output.source, output.into});
  }

  Graph take() { return std::move(result_); }

 private:
  ValueId append_twin(ValueId id) {
    Node copy = as_copy_of(result_[id], id);
    copy.cut = false;
    return result_.append(std::move(copy));
  }

  void bring(ValueId& value, const Layout& layout) {
    const Node& present = result_[value];
    if (!present.layout.mesh || present.layout.splits != layout.splits ||
        !same_shares(present.layout, layout, values_of(present.shape)))
      value = append_copy(value, layout);
  }

  ValueId append_copy(ValueId value, const Layout& layout) {
    return result_.append(result_.copy_of(value, layout, "the next op needs it there"));
  }

  // `wanted`, sharded as `present` if it names no mesh, or else replicated over the first.
  Layout completed(Layout wanted, const Layout& present, const Node& node) const {
    if (wanted.mesh) return wanted;
    const Layout ownership =
        present.mesh ? present : replicated(result_.meshes[0], node.shape.size());
    wanted.mesh = ownership.mesh;
    wanted.splits = ownership.splits;
    return wanted;
  }

  ValueId impose(ValueId id, const Layout& stated, const std::string& reason) {
    const Layout present = result_[id].layout;
    const Layout wanted = completed(stated, present, result_[id]);
    if (!present.mesh || !same_shares(present, wanted, values_of(result_[id].shape)))
      id = append_twin(id);
    Node& node = result_.nodes[id];
    node.layout = wanted;
    node.is_pinned = true;
    if (!reason.empty()) node.reason = reason;
    return id;
  }

  Graph result_;
};

}  // namespace

Graph propagate_layouts(const Graph& graph, const Machine& machine) {
  std::vector<std::optional<Choice>> choices = choose_placements(graph, machine);
  Propagation propagation(graph);
  const std::vector<bool> live = graph.live();
  std::vector<ValueId> image(graph.size());
  for (ValueId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    if (!live[id] && node.op->kind != OpKind::Input && node.op->kind != OpKind::Scalar) continue;
    for (ValueId& operand : node.operands) operand = image[operand];
    image[id] = in_context(
        graph[id].source, [&] { return propagation.add(std::move(node), std::move(choices[id])); });
  }
  for (const Output& output : graph.outputs) {
    in_context(output.source, [&] { propagation.deliver(output, image[output.value]); });
  }
  return propagation.take();
}

}  // namespace meshfuse
