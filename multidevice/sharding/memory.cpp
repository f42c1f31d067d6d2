#include "sharding/memory.h"

#include <algorithm>
#include <utility>

#include "access/addresses.h"
#include "base/gpu.h"
#include "ir/layout.h"
#include "sharding/peer/meetings.h"

namespace meshfuse {

LocalMemory::LocalMemory(const Frame& rank_frame, const std::vector<View>& views)
    : frame(rank_frame), views_(views) {
  const Graph& graph = frame.graph();
  const std::vector<ValueId> arguments = graph.arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ValueId value = arguments[i];
    const Allocation declared = frame.allocation(value, graph[value].layout);
    if (views[i].misalignment != declared.offset % (kSectorBytes / size_of(graph[value].type)))
      undeclared_.insert(value);
    // A stride is compiled in if it is the one that the program's literals imply.
    std::vector<Int> strides = declared.strides;
    for (size_t d = 0; d < strides.size(); ++d) {
      if (strides[d].value == views[i].strides[d]) continue;
      strides[d] = {views[i].strides[d], views[i].strides[d] != 1};
      undeclared_.insert(value);
    }
    tensors.emplace(
        value,
        add_buffer(value, {views[i].misalignment - frame.lead(value, strides), true}, strides));
  }
  for (const ValueId input : graph.inputs) stored[input] = {tensors.at(input)};
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (views[i].is_written_last && frame.elements(arguments[i]) > 0)
      written_last_.emplace(arguments[i],
                            std::exchange(tensors.at(arguments[i]), add_scratch(arguments[i])));
  }
}

LocalProgram LocalMemory::finish() {
  std::vector<Task> copies;
  for (const auto& [value, piece] : written_last_) copies.push_back(task_for(value, {piece}));
  compute(std::move(copies));
  return std::move(program);
}

const Piece& LocalMemory::tensor_for(ValueId value) {
  if (!tensors.contains(value)) tensors.emplace(value, add_scratch(value));
  return tensors.at(value);
}

Piece LocalMemory::add_exposed(ValueId value, int64_t offset) {
  const Piece form = exposed_piece(frame, value, 0);
  const std::vector<Int> strides = mapped(form.dims, &Piece::Dim::stride);
  Piece piece = add_buffer(value, form.base, strides);
  LocalBuffer& buffer = program.buffers.back();
  buffer.exposed_at = offset;
  const Node& node = frame.graph()[value];
  if (!fills_halo(node.layout)) return piece;
  const Allocation allocation = frame.allocation(value, node.layout);
  buffer.exposed_at = offset + round_up(allocation.offset * size_of(node.type), kBufferAlignment);
  buffer.end =
      form.base.value + frame.lead(value, strides) + allocation.elements - allocation.offset;
  return piece;
}

bool LocalMemory::is_exposed(ValueId value) const {
  const auto tensor = tensors.find(value);
  if (tensor == tensors.end()) return false;
  const Piece& piece = tensor->second;
  if (piece.buffer >= std::ssize(views_))
    return program.buffers[piece.buffer].exposed_at.has_value();
  return !views_[piece.buffer].is_hidden &&
         have_same_addresses(piece, exposed_piece(frame, value, 0));
}

bool LocalMemory::lies_in(ValueId value, const Piece& piece) const {
  const Graph& graph = frame.graph();
  const Storage& present = stored.at(value);
  if (!is_one_box(present) || !have_same_addresses(present[0], piece)) return false;
  return present[0].buffer == piece.buffer ||
         (piece.buffer < std::ssize(views_) && views_[piece.buffer].is_its_input &&
          graph.outputs[piece.buffer - graph.inputs.size()].into == present[0].buffer);
}

Piece LocalMemory::add_buffer(ValueId value, Int base, const std::vector<Int>& strides) {
  Piece piece = whole_piece(static_cast<BufferId>(program.buffers.size()), base,
                            frame.extents(value), strides);
  const auto [lowest, highest] = piece.reach();
  program.buffers.push_back(
      {frame.graph()[value].type, lowest, frame.elements(value) == 0 ? lowest : highest + 1});
  return piece;
}

Piece LocalMemory::add_scratch(ValueId value, const std::optional<std::vector<int>>& order) {
  const Layout& layout = frame.graph()[value].layout;
  Layout dense;
  dense.order = order.value_or(layout.order);
  if (!fills_halo(layout))
    return add_buffer(value, 0, allocation_of(dense, frame.extents(value)).strides);
  // A custom call may read the cells that are not filled.
  dense.halo = layout.halo;
  const auto [strides, offset, elements] = frame.allocation(value, dense);
  Piece piece = add_buffer(value, {offset - frame.lead(value, strides), true}, strides);
  program.buffers.back().end = elements;
  return piece;
}

bool LocalMemory::is_as_declared(ValueId value) const {
  const Layout& layout = frame.graph()[value].layout;
  const Piece& piece = tensors.at(value);
  return layout.strides.empty() &&
         have_same_addresses(piece, whole_piece(0, piece.base, frame.extents(value),
                                                frame.allocation(value, layout).strides));
}

std::optional<Piece> LocalMemory::add_scratch_as_declared(ValueId value) {
  const Layout& layout = frame.graph()[value].layout;
  // Stated strides may put several elements in one place, which no kernel can write.
  if (!layout.strides.empty() || undeclared_.erase(value) == 0) return std::nullopt;
  const Allocation declared = allocation_of(layout, frame.extents(value));
  return add_buffer(value, {declared.offset, true}, declared.strides);
}

Task LocalMemory::task_for(ValueId value, Storage storage) const {
  const Extents& extents = frame.extents(value);
  return {extents, {{value, sequence(extents.size()), std::move(storage)}}};
}

void LocalMemory::compute(std::vector<Task> tasks) {
  unpack_for(tasks);
  std::vector<Task> copies;
  Stored written;
  for (Task& task : tasks) {
    for (Task::Result& result : task.results) {
      if (can_write(task, result, frame)) continue;
      const Storage whole = {add_scratch(result.value)};
      copies.push_back(task_for(result.value, std::exchange(result.storage, whole)));
      written[result.value] = whole;
    }
  }
  add_step(std::move(tasks));
  if (!copies.empty())
    program.steps.emplace_back(LocalCompute{std::move(copies), std::move(written)});
}

void LocalMemory::call(ValueId value, std::vector<Piece> operands, const Piece& result) {
  const std::vector<ValueId>& read = frame.graph()[value].operands;
  program.steps.emplace_back(
      LocalCall{value, std::move(operands), result, read_for({read.begin(), read.end()})});
  stored[value] = {result};
}

bool LocalMemory::is_own_scratch(ValueId value, const Piece& piece) const {
  const auto shares_it = [&](const auto& entry) {
    return entry.first != value && contains(entry.second, piece.buffer, &Piece::buffer);
  };
  return piece.buffer >= std::ssize(views_) && std::ranges::none_of(stored, shares_it);
}

void LocalMemory::move_to(ValueId value, const Piece& piece) {
  compute({task_for(value, {piece})});
  stored[value] = {piece};
}

void LocalMemory::unpack_for(const std::vector<Task>& tasks) {
  const Stored read = read_by(tasks);
  const auto in_pieces = [](const auto& entry) {
    return !entry.second.empty() && !is_one_box(entry.second);
  };
  if (std::ranges::none_of(read, in_pieces)) return;
  std::set<ValueId> values;
  for (const Task& task : tasks) values.merge(needing_whole_tensors(frame, task, read));
  std::vector<Task> copies;
  for (const ValueId value : values) copies.push_back(task_for(value, {add_scratch(value)}));
  add_step(copies);
  for (const Task& copy : copies) stored[copy.results[0].value] = copy.results[0].storage;
}

// A step keeps only this, so that many steps cost linear time.
Stored LocalMemory::read_by(const std::vector<Task>& tasks) const {
  std::set<ValueId> results;
  for (const Task& task : tasks) {
    for (const Task::Result& result : task.results) results.insert(result.value);
  }
  return read_for(std::move(results));
}

Stored LocalMemory::read_for(std::set<ValueId> open) const {
  Stored read;
  while (!open.empty()) {
    const ValueId value = open.extract(std::prev(open.end())).value();
    if (const auto found = stored.find(value); found != stored.end()) {
      read.insert(*found);
    } else {
      open.insert_range(frame.graph()[value].operands);
    }
  }
  return read;
}

void LocalMemory::add_step(std::vector<Task> tasks) {
  if (tasks.empty()) return;
  Stored read = read_by(tasks);
  program.steps.emplace_back(LocalCompute{std::move(tasks), std::move(read)});
}

}  // namespace meshfuse
