#include "sharding/propagate.h"

#include <utility>

#include "ir/layout.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/intersection.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

class Propagation {
 public:
  explicit Propagation(const Graph& graph) { result_.meshes = graph.meshes; }

  ValueId add(Node node) {
    const Layout pinned = node.layout;
    if (node.op->kind == OpKind::Input) {
      node.layout = completed(pinned, Layout(), node);
      node.reason = pinned.mesh ? "declared" : "replicated, as it declares no layout";
      result_.inputs.push_back(result_.size());
      return result_.append(std::move(node));
    }
    infer_layout(node, result_);
    const bool cut = std::exchange(node.cut, false);
    ValueId id = result_.append(std::move(node));
    if (pinned != Layout() || (cut && !result_[id].layout.mesh))
      id = impose(id, pinned, pinned.mesh ? "pinned" : "");
    result_.nodes[id].cut = cut;
    return id;
  }

  void deliver(const Output& output, ValueId id) {
    // The input's own buffer is the caller's.
    if (result_[id].op->kind == OpKind::Input) id = append_copy(id);
    id = impose(id, output.layout, output.layout.mesh ? "asked for as an output" : "");
    result_.outputs.push_back({output.name, id, result_[id].layout, output.source});
  }

  Graph take() { return std::move(result_); }

 private:
  ValueId append_copy(ValueId id) {
    Node copy = as_copy_of(result_[id], id);
    copy.cut = false;
    return result_.append(std::move(copy));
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
      id = append_copy(id);
    Node& node = result_.nodes[id];
    node.layout = wanted;
    if (!reason.empty()) node.reason = reason;
    return id;
  }

  Graph result_;
};

}  // namespace

Graph propagate_layouts(const Graph& graph) {
  Propagation propagation(graph);
  const std::vector<bool> live = graph.live();
  std::vector<ValueId> image(graph.size());
  for (ValueId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    if (!live[id] && node.op->kind != OpKind::Input && node.op->kind != OpKind::Scalar) continue;
    for (ValueId& operand : node.operands) operand = image[operand];
    image[id] = in_context(graph[id].source, [&] { return propagation.add(std::move(node)); });
  }
  for (const Output& output : graph.outputs) {
    in_context(output.source, [&] { propagation.deliver(output, image[output.value]); });
  }
  return propagation.take();
}

}  // namespace meshfuse
