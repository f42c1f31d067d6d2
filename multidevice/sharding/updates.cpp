#include "sharding/updates.h"

#include "ir/ops/op.h"

namespace meshfuse {

void add_update(ValueId value, LocalMemory& memory) {
  const Frame& frame = memory.frame;
  const Node& node = frame.graph()[value];
  const Storage tensor = {memory.tensors.at(value)};
  if (frame.elements(value) > 0 && !memory.lies_in(node.operands[0], tensor[0]))
    memory.compute({memory.task_for(node.operands[0], tensor)});
  if (frame.elements(value) > 0 && frame.elements(node.operands[2]) > 0) {
    const Extents& extents = frame.extents(node.operands[2]);
    std::vector<int> axes(node.shape.size(), kNoAxis);
    const Factors factors = node.op->factors(node, frame.graph(), 2);
    for (const int axis : sequence(factors.size())) {
      if (factors[axis]) axes[*factors[axis]] = axis;
    }
    Task task = {extents, {{value, axes, tensor}}};
    task.reductions.operand_axes[value] = sequence(extents.size());
    memory.compute({task});
  }
  memory.stored[value] = tensor;
}

}  // namespace meshfuse
