#include "sharding/calls.h"

#include "base/gpu.h"
#include "ir/ops/op.h"

namespace meshfuse {
namespace {

// A library picks its order of summation by strides and alignments, so replicas must show it the
// same ones.
bool is_replicated(const Node& node) { return !node.layout.mesh || replicas_of(node.layout) > 1; }

}  // namespace

Piece library_operand(ValueId operand, const Node& node, const Suits& suits, LocalMemory& memory,
                      const std::vector<int>& order) {
  if (memory.frame.elements(operand) == 0) return memory.add_scratch(operand);
  if (is_replicated(node)) {
    ValueId base = operand;
    while (!memory.stored.contains(base)) base = memory.frame.graph()[base].operands[0];
    if (const std::optional<Piece> declared = memory.add_scratch_as_declared(base))
      memory.move_to(base, *declared);
  }
  const std::optional<Piece> view = strided_view(memory.frame, operand, memory.stored);
  if (view && suits(*view)) return *view;
  Piece copy = memory.add_scratch(operand, order);
  memory.move_to(operand, copy);
  return copy;
}

Piece library_result(ValueId value, const Suits& suits, LocalMemory& memory,
                     const std::vector<int>& order) {
  const Piece piece =
      (is_replicated(memory.frame.graph()[value]) ? memory.add_scratch_as_declared(value)
                                                  : std::nullopt)
          .value_or(memory.tensors.at(value));
  return suits(piece) ? piece : memory.add_scratch(value, order);
}

void deliver_library_result(ValueId value, LocalMemory& memory) {
  const Piece tensor = memory.tensors.at(value);
  if (memory.stored.at(value)[0].buffer != tensor.buffer)
    memory.compute({memory.task_for(value, {tensor})});
}

void write_without_library(ValueId value, LocalMemory& memory) {
  const Piece tensor = memory.tensors.at(value);
  if (memory.frame.elements(value) > 0) memory.move_to(value, tensor);
  memory.stored[value] = {tensor};
}

void add_product(ValueId value, LocalMemory& memory) {
  const Frame& frame = memory.frame;
  const Node& node = frame.graph()[value];
  if (frame.elements(value) == 0 || frame.elements(node.operands[0]) == 0)
    return write_without_library(value, memory);
  const Piece a = library_operand(node.operands[0], node, holds_matrices, memory);
  const Piece b = library_operand(node.operands[1], node, holds_matrices, memory);
  std::vector<Piece> operands = {a, b};
  if (node.operands.size() > 2 && frame.is_first_addend(value)) {
    const auto is_vector = [&](const Piece& piece) {
      return piece.dims[0].stride.value == 1 &&
             piece.base.value * size_of(frame.graph()[node.operands[2]].type) % kVectorBytes == 0;
    };
    operands.push_back(library_operand(node.operands[2], node, is_vector, memory));
  }
  const auto takes_result = [&](const Piece& piece) {
    return holds_matrices(piece) && (operands.size() == 2 || piece.dims.back().stride.value == 1);
  };
  memory.call(value, operands, library_result(value, takes_result, memory));
  deliver_library_result(value, memory);
}

LibraryCalls plan_calls(const LocalCall& call, const Graph& graph, int rank,
                        std::vector<LocalBuffer>& buffers) {
  const std::vector<Piece>& operands = call.operands;
  const Node& node = graph[call.value];
  if (node.op->kind == OpKind::Custom) return plan_custom_call(call, graph, rank, buffers);
  if (node.op->kind == OpKind::Transform)
    return plan_transform(graph, call.value, operands[0], call.result);
  return plan_product(graph, call.value, operands[0], operands[1], call.result,
                      operands.size() > 2 ? &operands[2] : nullptr);
}

}  // namespace meshfuse
