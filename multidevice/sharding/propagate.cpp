#include "sharding/propagate.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/layout.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/intersection.h"

namespace meshfuse {
namespace {

// The operand's order in memory, with the dimensions that it lacks outermost.
std::vector<int> inherited_order(const Node& node, const Node& operand) {
  const Factors factors = node.op->factors(node, operand);
  std::vector<int> order = sequence(node.shape.size());
  for (const int dim : allocation_order(operand.layout, operand.shape.size())) {
    if (!factors[dim]) continue;
    std::erase(order, *factors[dim]);
    order.push_back(*factors[dim]);
  }
  return std::is_sorted(order.begin(), order.end()) ? std::vector<int>() : order;
}

// Larger operands choose first, so that where two conflict the smaller one moves.
void infer_from_operands(Node& node, const Graph& graph) {
  std::vector<ValueId> operands = node.operands;
  std::erase_if(operands, [&](ValueId id) { return !graph[id].layout.mesh; });
  node.layout = {};
  if (operands.empty()) return;
  const auto bytes = [&](ValueId id) {
    return product(values_of(graph[id].shape)) * size_of(graph[id].type);
  };
  std::stable_sort(operands.begin(), operands.end(),
                   [&](ValueId a, ValueId b) { return bytes(a) > bytes(b); });
  const Node& largest = graph[operands[0]];
  node.layout = replicated(*largest.layout.mesh, node.shape.size());
  node.layout.order = inherited_order(node, largest);
  node.reason = "follows " + (largest.name.empty() ? "its largest operand" : largest.name);
  std::set<std::string> used;
  for (const ValueId id : operands) {
    const Node& operand = graph[id];
    if (!(*operand.layout.mesh == *node.layout.mesh)) continue;
    const Factors factors = node.op->factors(node, operand);
    for (size_t dim = 0; dim < factors.size(); ++dim) {
      if (!factors[dim] || !node.layout.splits[*factors[dim]].empty()) continue;
      for (const Split& split : operand.layout.splits[dim]) {
        if (!used.insert(split.axis).second) break;
        node.layout.splits[*factors[dim]].push_back(split);
      }
    }
  }
}

class Propagation {
 public:
  explicit Propagation(const Graph& graph) { result_.meshes = graph.meshes; }

  ValueId add(Node node) {
    const Layout pinned = node.layout;
    if (node.op->kind == OpKind::Input) {
      node.layout = completed(pinned, Layout(), node);
      node.reason = pinned.mesh ? "declared" : "replicated, as it declares no layout";
      result_.inputs.push_back(result_.size());
      return append(std::move(node));
    }
    infer_from_operands(node, result_);
    const bool cut = std::exchange(node.cut, false);
    ValueId id = append(std::move(node));
    if (pinned != Layout() || cut) id = impose(id, pinned, pinned.mesh ? "pinned" : "");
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
  ValueId append(Node node) {
    result_.nodes.push_back(std::move(node));
    return result_.size() - 1;
  }

  ValueId append_copy(ValueId id) {
    Node copy = result_[id];
    copy.op = &find_op("copy");
    copy.operands = {id};
    copy.integers.clear();
    copy.cut = false;
    return append(std::move(copy));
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
    if (!live[id] && node.op->kind != OpKind::Input) continue;
    for (ValueId& operand : node.operands) operand = image[operand];
    image[id] = in_context(graph[id].source, [&] { return propagation.add(std::move(node)); });
  }
  for (const Output& output : graph.outputs) {
    in_context(output.source, [&] { propagation.deliver(output, image[output.value]); });
  }
  return propagation.take();
}

}  // namespace meshfuse
