#include "meshfuse/passes.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/dtype_traits.h"
#include "base/integer.h"
#include "ir/builder.h"
#include "meshfuse/ops.h"

namespace meshfuse {
namespace {

Fusion copy_of(const Fusion& fusion) {
  Fusion copied;
  *copied.graph() = *fusion.graph();
  return copied;
}

// The graph with gradients for its only outputs.
Fusion with_gradients(const Fusion& fusion, const std::vector<std::string>& inputs,
                      const std::set<std::string>& unused) {
  Fusion joint = copy_of(fusion);
  const GraphPointer& graph = joint.graph();
  graph->output_names.clear();
  Value loss = full(joint, {}, 0, DType::F64);
  for (const Output& output : std::exchange(graph->outputs, {})) {
    MF_USER_CHECK(!output.into, "output {} overwrites an input, so it cannot be differentiated",
                  output.name);
    const Value value(graph, output.value);
    if (!is_floating(value.type())) continue;
    const Value adjoint = joint.input(output.name + "_adjoint", value.type(), value.shape());
    if (unused.contains(output.name)) continue;
    const Value terms = category_of(value.type()) == Category::Complex ? real(value * conj(adjoint))
                                                                       : value * adjoint;
    loss = loss + sum(terms, sequence(value.shape().size()));
  }
  const std::vector<std::string> names = fusion.input_names();
  for (const std::string& name : inputs) {
    const size_t position = position_of(names, name);
    MF_USER_CHECK(position < names.size(), "the program has no input {}", name);
    joint.output(name + "_gradient", grad(loss, {graph, graph->inputs[position]}));
  }
  return joint;
}

// Each product, or what it alone becomes by copies and sums: that has no sum pending if it is used.
std::set<ValueId> products_in(const Graph& graph) {
  const std::vector<int> uses = graph.live_uses();
  std::set<ValueId> products;
  for (const ValueId id : sequence(graph.size())) {
    const Node& node = graph[id];
    if (node.op->kind == OpKind::Matmul) products.insert(id);
    if (uses[id] == 0 || (node.op->name != "copy" && node.op->name != "add")) continue;
    for (const ValueId operand : node.operands) {
      if (uses[operand] == 1 && graph[operand].shape == node.shape &&
          graph[operand].type == node.type && products.erase(operand) > 0)
        products.insert(id);
    }
  }
  return products;
}

// Returns the output's name.
std::string save(Fusion& fusion, ValueId id) {
  const Graph& graph = *fusion.graph();
  const auto known = std::ranges::find(graph.outputs, id, &Output::value);
  if (known != graph.outputs.end()) return known->name;
  std::string name = formatted("saved_{}", id);
  fusion.graph()->nodes[id].name = name;
  fusion.output(name, {fusion.graph(), id}, ownership_of(graph[id].layout));
  return name;
}

}  // namespace

Passes differentiate(const Fusion& fusion, const std::vector<std::string>& inputs,
                     const World& world, const Sizes& sizes, const std::set<std::string>& unused) {
  Fusion forward = copy_of(fusion);
  const std::set<ValueId> products = products_in(*fusion.graph());
  Graph joint = *with_gradients(fusion, inputs, {}).graph();
  const std::vector<bool> needed = joint.live(products);
  std::map<ValueId, std::string> saved;
  for (const ValueId id : products) {
    if (needed[id]) saved[id] = save(forward, id);
  }
  // What is saved does not depend on which outputs are unused, but the backward pass does.
  if (!unused.empty()) joint = *with_gradients(fusion, inputs, unused).graph();
  std::set<std::string> reached;
  for (const auto& [loss, adjoints] : joint.adjoints) {
    for (const auto& [value, adjoint] : adjoints) {
      if (loss >= fusion.graph()->size() && adjoint && joint[value].op->kind == OpKind::Input)
        reached.insert(joint[value].name);
    }
  }
  const Plan plan = Program(forward, world).prepare(sizes);

  // The forward pass has now settled where its outputs are.
  const auto place = [&](Node& node, const Layout& layout) {
    node.layout = layout;
    joint.declare(*layout.mesh);
  };
  for (Mesh& mesh : joint.meshes) mesh = mesh.bind(world.size(), plan.sizes());
  for (Node& node : joint.nodes) node.layout = node.layout.bind(world.size(), plan.sizes());
  auto adjoint = joint.inputs.begin() + std::ssize(fusion.graph()->inputs);
  for (const Output& output : fusion.graph()->outputs) {
    const TensorSpec& spec = plan.outputs().at(output.name);
    if (is_floating(spec.type)) place(joint.nodes[*adjoint++], resolved(ownership_of(spec.layout)));
  }
  for (const auto& [id, name] : saved) {
    Node input;
    std::tie(input.op, input.type, input.shape, input.name) =
        std::tuple(&find_op("<input>"), joint[id].type, joint[id].shape, name);
    place(joint.nodes[id] = input, plan.outputs().at(name).layout);
    joint.inputs.push_back(id);
  }
  for (size_t k = 0; k < inputs.size(); ++k)
    joint.outputs[k].layout = resolved(ownership_of(plan.inputs().at(inputs[k]).layout));
  const std::vector<bool> live = joint.live();
  std::erase_if(joint.inputs, [&](ValueId id) { return !live[id]; });
  Fusion backward;
  *backward.graph() = without_dead_values(joint);
  return {plan, Program(backward, world).prepare(plan.sizes()), reached};
}

}  // namespace meshfuse
