#include "access/body.h"

#include <algorithm>

#include "access/addresses.h"
#include "base/text.h"
#include "ir/ops/op.h"
#include "scalar/promotion.h"

namespace meshfuse {
namespace {

// Turns graph nodes into scalar operations, with every conversion spelled out.
class OperationBuilder {
 public:
  OperationBuilder(const Graph& graph, std::vector<Operation>& operations)
      : graph_(graph), operations_(operations) {}

  int add(Operation operation) {
    operations_.push_back(std::move(operation));
    return static_cast<int>(operations_.size()) - 1;
  }

  int compute(const Node& node, std::vector<int> operands) {
    using enum Operation::Kind;
    switch (node.op->kind) {
      case OpKind::Literal: {
        const bool named = !node.integers.empty() && node.integers[0][0].is_run_time();
        return add({named ? Argument : Constant, node.type, {}, 0, literal_value(node)});
      }
      case OpKind::Move: return operands[0];
      case OpKind::Cast: return convert(operands[0], node.type);
      case OpKind::Where:
        return add(
            {Select,
             node.type,
             {operands[0], convert(operands[1], node.type), convert(operands[2], node.type)}});
      default: break;
    }
    MF_ASSERT(node.op->scalar != nullptr);
    const DType type = arithmetic_type(node.common);
    for (size_t k = 0; k < operands.size(); ++k) {
      operands[k] = convert(convert(operands[k], operand_type(node, graph_, k)), type);
    }
    return convert(add({Compute, type, operands, 0, {}, node.op->scalar}), node.type);
  }

 private:
  int convert(int id, DType type) {
    const Operation& operation = operations_[id];
    if (operation.type == type) return id;
    if (operation.kind != Operation::Kind::Constant)
      return add({Operation::Kind::Cast, type, {id}});
    return add({Operation::Kind::Constant, type, {}, 0, round_to(type, operation.number)});
  }

  const Graph& graph_;
  std::vector<Operation>& operations_;
};

}  // namespace

Body build_body(const Graph& graph, const KernelTask& task,
                const std::map<ValueId, Storage>& stored) {
  auto pool = std::make_unique<ExprPool>();
  std::vector<Expr> variables;
  for (const Int& extent : task.extents) {
    variables.push_back(
        pool->variable(fmt::format("n{}", variables.size()), {0, extent.value - 1}));
  }

  Trace trace(graph, *pool);
  std::vector<Reference> stores;
  std::vector<int> result_uses;
  for (const KernelTask::Result& result : task.results) {
    Index index;
    for (const int axis : result.axes) index.push_back(variables[axis]);
    result_uses.push_back(trace.need(result.value, index));
    stores.push_back({result.value, graph[result.value].type, true, index, &result.storage});
  }
  trace.complete([&](ValueId value, const std::vector<Use>&) { return stored.contains(value); });

  std::vector<Operation> operations;
  OperationBuilder builder(graph, operations);
  std::vector<Reference> references;
  std::map<ValueId, std::vector<int>> computed;
  for (const auto& [value, uses] : trace.uses()) {
    const Node& node = graph[value];
    for (const Use& use : uses) {
      if (stored.contains(value)) {
        const int access = static_cast<int>(references.size());
        references.push_back({value, node.type, false, use.index, &stored.at(value)});
        computed[value].push_back(builder.add({Operation::Kind::Load, node.type, {}, access}));
        continue;
      }
      std::vector<int> operands;
      for (size_t k = 0; k < use.operands.size(); ++k) {
        operands.push_back(computed[node.operands[k]][use.operands[k]]);
      }
      computed[value].push_back(builder.compute(node, operands));
    }
  }
  for (size_t k = 0; k < stores.size(); ++k) {
    builder.add({Operation::Kind::Store,
                 stores[k].type,
                 {computed[stores[k].value][result_uses[k]]},
                 static_cast<int>(references.size())});
    references.push_back(stores[k]);
  }

  Body body = assign_addresses(std::move(pool), variables, task.extents, references);
  body.operations = std::move(operations);
  return body;
}

Expr Body::stride(const Access& access, int axis) const {
  Substitution step;
  step.set(axes[axis].variable, axes[axis].variable + 1);
  return step(access.address) - access.address;
}

std::vector<bool> Body::needed_by(const std::vector<int>& stores) const {
  std::vector<bool> needed(operations.size());
  for (size_t id = operations.size(); id-- > 0;) {
    const Operation& operation = operations[id];
    if (operation.kind == Operation::Kind::Store) {
      needed[id] = std::count(stores.begin(), stores.end(), operation.access) > 0;
    }
    if (!needed[id]) continue;
    for (const int operand : operation.operands) needed[operand] = true;
  }
  return needed;
}

std::string Body::to_string() const {
  std::string text = fmt::format("{} pieces, {} operations\n", table.pieces(), operations.size());
  for (const Axis& axis : axes) {
    text += fmt::format("for {} < {}\n", axis.variable.to_string(), axis.extent.to_string());
  }
  for (const Access& access : accesses) {
    text += fmt::format("  {} %{} in buffer {} at {}\n", access.is_store ? "store" : "load",
                        access.value, join(access.buffers, " or "), access.address.to_string());
  }
  return text;
}

}  // namespace meshfuse
