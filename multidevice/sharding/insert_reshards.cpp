#include "sharding/insert_reshards.h"

#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/intersection.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

// The layout in which `node` needs an operand, unless the operand has those shares.
std::optional<Layout> unmet_need(const Node& node, const Graph& graph, size_t k) {
  const Node& operand = graph[node.operands[k]];
  if (!operand.layout.mesh) return std::nullopt;
  const Layout needed = needed_layout(node, graph, k);
  return same_shares(operand.layout, needed, values_of(operand.shape)) ? std::nullopt
                                                                       : std::optional(needed);
}

class Inserter {
 public:
  explicit Inserter(Graph& result) : result_(result) {}

  ValueId add(Node node) {
    for (size_t k = 0; k < node.operands.size(); ++k) {
      ValueId& operand = node.operands[k];
      const std::optional<Layout> needed = unmet_need(node, result_, k);
      if (!needed) continue;
      const std::optional<ValueId> earlier = find_moved(operand, *needed);
      if (!earlier && node.op->name == "copy") return add_reshard(std::move(node));
      operand = earlier ? *earlier : move(operand, *needed, node);
    }
    result_.nodes.push_back(std::move(node));
    return result_.size() - 1;
  }

 private:
  std::optional<ValueId> find_moved(ValueId value, const Layout& layout) {
    for (const ValueId id : moved_[value]) {
      if (same_shares(result_[id].layout, layout, values_of(result_[id].shape))) return id;
    }
    return std::nullopt;
  }

  ValueId move(ValueId value, const Layout& layout, const Node& user) {
    Node node;
    node.operands = {value};
    node.type = result_[value].type;
    node.shape = result_[value].shape;
    node.layout = layout;
    node.reason = fmt::format("{} needs it there", user.name.empty() ? user.op->name : user.name);
    node.source = user.source;
    return add_reshard(std::move(node));
  }

  ValueId add_reshard(Node node) {
    node.op = &find_op("<reshard>");
    moved_[node.operands[0]].push_back(result_.size());
    result_.nodes.push_back(std::move(node));
    return result_.size() - 1;
  }

  Graph& result_;
  std::map<ValueId, std::vector<ValueId>> moved_;
};

}  // namespace

Graph insert_reshards(const Graph& graph) {
  Graph result = {graph.meshes, {}, graph.inputs, graph.outputs};
  Inserter inserter(result);
  std::vector<ValueId> image;
  for (Node node : graph.nodes) {
    for (ValueId& operand : node.operands) operand = image[operand];
    image.push_back(in_context(node.source, [&] { return inserter.add(node); }));
  }
  for (ValueId& input : result.inputs) input = image[input];
  for (Output& output : result.outputs) output.value = image[output.value];
  return result;
}

void verify_operands_are_local(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.op->kind == OpKind::Reshard) continue;
    for (size_t k = 0; k < node.operands.size(); ++k) MF_ASSERT(!unmet_need(node, graph, k));
  }
}

}  // namespace meshfuse
