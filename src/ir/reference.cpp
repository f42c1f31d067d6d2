#include "ir/reference.h"

#include "ir/bind.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"

namespace meshfuse {

Arrays reference(const Fusion& fusion, const Arrays& inputs, const Sizes& sizes,
                 const Scalars& scalars) {
  return reference(fusion, inputs, sizes, scalars, nullptr);
}

Arrays reference(const Fusion& fusion, const Arrays& inputs, const Sizes& sizes,
                 const Scalars& scalars, const Observer& observe) {
  Shapes shapes;
  for (const auto& [name, array] : inputs) shapes[name] = array.shape();
  const Graph graph = bind_sizes(
      *fusion.graph(), solve_sizes(*fusion.graph(), shapes, sizes, std::nullopt), std::nullopt);

  std::vector<int> uses = graph.live_uses();
  std::map<ValueId, Array> values;
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0) continue;
    const Node& node = graph[id];
    if (node.op->kind == OpKind::Input) {
      const auto input = inputs.find(node.name);
      MF_USER_CHECK(input != inputs.end(), "input {} is missing", node.name);
      MF_USER_CHECK(input->second.type() == node.type, "input {} is {}, but is declared {}",
                    node.name, name_of(input->second.type()), name_of(node.type));
      values.emplace(id, input->second);
      continue;
    }
    std::vector<Array> operands;
    for (const ValueId operand : node.operands) {
      operands.push_back(values.at(operand));
      if (--uses[operand] == 0) values.erase(operand);
    }
    const Array result(node.type, values_of(node.shape));
    if (node.op->kind == OpKind::Scalar) {
      write_number(node.type, scalar_value(node, scalars), result.data());
    } else {
      node.op->evaluate(node, graph, operands, result);
    }
    if (observe) observe(graph, id, operands, result);
    values.emplace(id, result);
  }

  Arrays outputs;
  for (const Output& output : graph.outputs) outputs.emplace(output.name, values.at(output.value));
  return outputs;
}

}  // namespace meshfuse
