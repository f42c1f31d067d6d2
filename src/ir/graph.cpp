#include "ir/graph.h"

#include "base/check.h"
#include "ir/layout.h"
#include "ir/limits.h"
#include "ir/ops/op.h"

namespace meshfuse {

ValueId Graph::add(Node node) {
  MF_USER_CHECK(size() < kMaxOps, "the program has more than the limit of {} ops", kMaxOps);
  in_context(node.op->kind == OpKind::Input ? "input " + node.name : std::string(node.op->name),
             [&] {
               node.op->infer(node, *this);
               check_shape(node.shape);
             });
  // A chain of slices would otherwise multiply the length of its sizes' expressions at each step.
  constexpr int kLongestSize = 200;
  for (size_t dim = 0; dim < node.shape.size() && !node.operands.empty(); ++dim) {
    if (node.shape[dim].terms() > kLongestSize) node.shape[dim] = unknown_size(*this, dim);
  }
  return append(std::move(node));
}

ValueId Graph::append(Node node) {
  nodes.push_back(std::move(node));
  return size() - 1;
}

void rewrite(const Graph& graph, Graph& result, const std::function<ValueId(Node)>& add) {
  result = {graph.meshes, {}, graph.inputs, graph.outputs};
  std::vector<ValueId> image;
  for (const Node& original : graph.nodes) {
    Node node = original;
    for (ValueId& operand : node.operands) operand = image[operand];
    image.push_back(in_context(original.source, [&] { return add(std::move(node)); }));
  }
  for (ValueId& input : result.inputs) input = image[input];
  for (Output& output : result.outputs) output.value = image[output.value];
}

Graph without_dead_values(const Graph& graph) {
  std::vector<bool> live = graph.live();
  for (const ValueId input : graph.inputs) live[input] = true;
  Graph result;
  ValueId id = 0;
  rewrite(graph, result, [&](Node node) {
    const bool stays = live[id++] || node.op->kind == OpKind::Scalar;
    return stays ? result.append(std::move(node)) : -1;
  });
  return result;
}

Node as_copy_of(Node node, ValueId value) {
  node.op = &find_op("copy");
  node.operands = {value};
  node.integers.clear();
  node.needs.clear();
  return node;
}

Node Node::bare() const {
  Node node;
  std::tie(node.op, node.operands, node.type, node.shape, node.source) =
      std::tie(op, operands, type, shape, source);
  return node;
}

Node Graph::copy_of(ValueId id, Layout layout, std::string reason) const {
  Node copy = as_copy_of(nodes[id].bare(), id);
  copy.layout = std::move(layout);
  copy.reason = std::move(reason);
  return copy;
}

std::vector<std::set<ValueId>> Graph::users() const {
  std::vector<std::set<ValueId>> all(size());
  for (ValueId id = 0; id < size(); ++id) {
    for (const ValueId operand : nodes[id].operands) all[operand].insert(id);
  }
  for (const Output& output : outputs) all[output.value].insert(output.value);
  return all;
}

void Graph::declare(const Mesh& mesh) {
  for (const Mesh& known : meshes) {
    if (known.name() != mesh.name()) continue;
    MF_USER_CHECK(known == mesh, "two meshes have one name: {} and {}", known.to_string(),
                  mesh.to_string());
    return;
  }
  MF_USER_CHECK(meshes.size() < kMaxMeshes, "the program has more than the limit of {} meshes",
                kMaxMeshes);
  meshes.push_back(mesh);
}

std::vector<ValueId> Graph::arguments() const {
  std::vector<ValueId> values = inputs;
  for (const Output& output : outputs) values.push_back(output.value);
  return values;
}

std::vector<ValueId> Graph::scalars() const {
  std::vector<ValueId> found;
  for (ValueId id = 0; id < size(); ++id) {
    if (nodes[id].op->kind == OpKind::Scalar) found.push_back(id);
  }
  return found;
}

Number scalar_value(const Node& scalar, const Scalars& scalars) {
  const auto given = scalars.find(scalar.name);
  MF_USER_CHECK(given != scalars.end(), "scalar {} has no value", scalar.name);
  const Number value = round_to(scalar.type, given->second);
  MF_USER_CHECK(is_floating(scalar.type) || value == given->second ||
                    Number(as_complex(value).real()) == given->second,
                "scalar {} is {}, which cannot hold {}", scalar.name, name_of(scalar.type),
                to_string(given->second));
  return value;
}

std::vector<bool> Graph::live(const std::set<ValueId>& given) const {
  const std::vector<int> uses = live_uses(given);
  return {uses.begin(), uses.end()};
}

std::vector<int> Graph::live_uses(const std::set<ValueId>& given) const {
  std::vector<int> uses(nodes.size());
  for (const Output& output : outputs) ++uses[output.value];
  for (ValueId id = size(); id-- > 0;) {
    if (uses[id] == 0 || given.contains(id)) continue;
    for (const ValueId operand : nodes[id].operands) ++uses[operand];
  }
  return uses;
}

std::string Graph::label(ValueId id) const {
  return nodes[id].name.empty() ? formatted("%{}", id) : nodes[id].name;
}

void verify(const Graph& graph) {
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (const ValueId operand : node.operands) MF_ASSERT(operand >= 0 && operand < id);
    MF_ASSERT(!node.layout.mesh || node.layout.splits.size() == node.shape.size());
  }
  for (const ValueId input : graph.inputs) MF_ASSERT(graph[input].op->kind == OpKind::Input);
  for (const Output& output : graph.outputs) MF_ASSERT(output.value < graph.size());
}

}  // namespace meshfuse
