#include "sharding/tasks.h"

#include <algorithm>

#include "ir/ops/reduce.h"
#include "schedule/segments.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

// The pieces in sets of one shape. A share, its faces and its edges each need a schedule of their
// own.
std::vector<Storage> by_shape(const Storage& storage) {
  std::map<std::vector<int64_t>, Storage> sets;
  for (const Piece& piece : storage) {
    std::vector<int64_t> shape;
    for (const Piece::Dim& dim : piece.dims) shape.push_back(dim.span.size());
    sets[shape].push_back(piece);
  }
  std::vector<Storage> list;
  for (auto& entry : sets) list.push_back(std::move(entry.second));
  return list;
}

Task task_over(const RootGroup& group, std::vector<Task::Result> results, const Frame& frame) {
  Extents sizes;
  for (const auto& [value, dim] : group.axes) sizes.push_back(frame.extents(value)[dim]);
  // Without a result that is in parts, each part's blocks would do all the work again.
  for (const int axis : sequence(group.reductions.roles.size())) {
    const auto has_it = [&](const auto& result) { return contains(result.axes, axis); };
    if (group.reductions.roles[axis] == Role::Part && std::ranges::none_of(results, has_it))
      sizes[axis] = 1;
  }
  return {sizes, std::move(results), group.reductions};
}

}  // namespace

// A root that covers only part of the iteration space is a task of its own. So is one with nothing
// to reduce here.
std::vector<Task> tasks_for(const std::vector<RootGroup>& groups,
                            const std::function<Storage(const Root&)>& destination,
                            LocalMemory& memory) {
  const Frame& frame = memory.frame;
  const Graph& graph = frame.graph();
  std::vector<Task> tasks;
  for (const RootGroup& group : groups) {
    const bool is_void = std::ranges::any_of(group.reductions.operand_axes, [&](const auto& entry) {
      return frame.elements(graph[entry.first].operands[0]) == 0;
    });
    std::vector<Task::Result> together;
    for (const Root& root : group.roots) {
      Task::Result result = {root.value, root.axes, destination(root), root.shaped_like};
      if (elements_in(result.storage) == 0 || frame.elements(root.value) == 0) continue;
      if (is_void) {
        tasks.push_back(memory.task_for(root.value, std::move(result.storage)));
      } else if (sums_segments(graph[root.value])) {
        memory.compute({memory.task_for(root.value, result.storage)});
        deal_slots(tasks.emplace_back(task_over(group, {std::move(result)}, frame)), graph);
      } else if (root.reshard && fills_halo(graph[*root.reshard].layout)) {
        for (Storage& pieces : by_shape(result.storage)) {
          result.storage = std::move(pieces);
          tasks.push_back(task_over(group, {result}, frame));
        }
      } else if (elements_in(result.storage) == frame.elements(root.value)) {
        together.push_back(std::move(result));
      } else {
        tasks.push_back(task_over(group, {std::move(result)}, frame));
      }
    }
    if (!together.empty()) tasks.push_back(task_over(group, std::move(together), frame));
  }
  return tasks;
}

void add_copies(ValueId reshard, const Storage& places, const LocalMemory& memory,
                std::vector<Task>& tasks) {
  const bool is_halo = fills_halo(memory.frame.graph()[reshard].layout);
  for (const Storage& pieces : is_halo ? by_shape(places) : std::vector<Storage>{places}) {
    if (elements_in(pieces) > 0 && memory.frame.elements(reshard) > 0)
      tasks.push_back(memory.task_for(reshard, pieces));
  }
}

void add_update(ValueId value, LocalMemory& memory) {
  const Frame& frame = memory.frame;
  const Node& node = frame.graph()[value];
  const Storage tensor = {memory.tensors.at(value)};
  if (frame.elements(value) > 0 && !memory.lies_in(node.operands[0], tensor[0]))
    memory.compute({memory.task_for(node.operands[0], tensor)});
  if (frame.elements(value) > 0 && frame.elements(node.operands[2]) > 0) {
    const Extents& extents = frame.extents(node.operands[2]);
    const std::vector<int> axes = mapped(sequence(node.shape.size()), [&](int dim) {
      return dim_in_operand(node, frame.graph(), 2, dim).value_or(kNoAxis);
    });
    Task task = {extents, {{value, axes, tensor}}};
    task.reductions.operand_axes[value] = sequence(extents.size());
    memory.compute({task});
  }
  memory.stored[value] = tensor;
}

}  // namespace meshfuse
