#include "sharding/products.h"

#include "base/gpu.h"
#include "ir/ops/op.h"

namespace meshfuse {
namespace {

// A library picks its order of summation by strides and alignments, so replicas must show it the
// same ones.
void read_as_declared(ValueId value, LocalMemory& memory) {
  while (!memory.stored.contains(value)) value = memory.frame.graph()[value].operands[0];
  if (const std::optional<Piece> declared = memory.add_scratch_as_declared(value))
    memory.move_to(value, *declared);
}

template <class Suits>
Piece operand_at(ValueId value, LocalMemory& memory, Suits suits) {
  const std::optional<Piece> view = strided_view(memory.frame, value, memory.stored);
  if (view && suits(*view)) return *view;
  Piece copy = memory.add_scratch(value, /*row_major=*/true);
  memory.move_to(value, copy);
  return copy;
}

}  // namespace

void add_product(ValueId value, LocalMemory& memory) {
  const Frame& frame = memory.frame;
  const Node& node = frame.graph()[value];
  const Piece tensor = memory.tensors.at(value);
  if (frame.elements(value) == 0 || frame.elements(node.operands[0]) == 0) {
    if (frame.elements(value) > 0) memory.move_to(value, tensor);
    memory.stored[value] = {tensor};
    return;
  }
  const bool is_replicated = !node.layout.mesh || replicas_of(node.layout) > 1;
  for (const ValueId operand : node.operands) {
    if (is_replicated) read_as_declared(operand, memory);
  }
  const Piece a = operand_at(node.operands[0], memory, holds_matrices);
  const Piece b = operand_at(node.operands[1], memory, holds_matrices);
  std::optional<Piece> bias;
  if (node.operands.size() > 2 && frame.is_first_addend(value)) {
    bias = operand_at(node.operands[2], memory, [&](const Piece& piece) {
      return piece.dims[0].stride.value == 1 &&
             piece.base.value * size_of(frame.graph()[node.operands[2]].type) % kVectorBytes == 0;
    });
  }

  Piece result =
      (is_replicated ? memory.add_scratch_as_declared(value) : std::nullopt).value_or(tensor);
  if (!holds_matrices(result) || (bias && result.dims.back().stride.value != 1))
    result = memory.add_scratch(value, /*row_major=*/true);
  memory.program.steps.emplace_back(
      plan_product(frame.graph(), value, a, b, result, bias ? &*bias : nullptr));
  memory.stored[value] = {result};
  if (result.buffer != tensor.buffer) memory.compute({memory.task_for(value, {tensor})});
}

}  // namespace meshfuse
