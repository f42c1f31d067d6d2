#include "sharding/overwrites.h"

#include <algorithm>
#include <utility>

#include "access/row_shape.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/pattern.h"
#include "sharding/passes.h"

namespace meshfuse {
namespace {

// For each of the input's dimensions, that of the move's source, if each element of that comes of
// one of the input and nothing else does. What the move leads to does not count.
std::optional<std::vector<int>> dims_in(ValueId move, ValueId input, const Graph& graph,
                                        const std::vector<std::set<ValueId>>& users,
                                        const std::vector<bool>& live) {
  using enum OpKind;
  std::map<ValueId, std::vector<int>> images = {{input, sequence(graph[input].shape.size())}};
  for (const auto& [value, image] : images) {
    for (const ValueId id : users[value]) {
      if (id == move || !live[id]) continue;
      // It is an output.
      if (id == value) return std::nullopt;
      const Node& node = graph[id];
      const OpKind kind = node.op->kind;
      if ((kind != Elementwise && kind != Cast && kind != Where && kind != Move) ||
          node.shape.size() != image.size())
        return std::nullopt;
      const Factors factors = node.op->factors(node, graph, position_of(node.operands, value));
      std::vector<int> dims;
      for (const int dim : image) dims.push_back(factors[dim].value_or(-1));
      if (contains(dims, -1) || images.try_emplace(id, dims).first->second != dims)
        return std::nullopt;
    }
  }
  const auto source = images.find(graph[move].operands[0]);
  return source == images.end() ? std::nullopt : std::optional(source->second);
}

}  // namespace

bool is_stored_alike(const Node& a, const Node& b) {
  return a.type == b.type && values_of(a.shape) == values_of(b.shape) &&
         same_shares(a.layout, without_surrounds(b.layout), values_of(b.shape)) &&
         allocation_order(a.layout, a.shape.size()) == allocation_order(b.layout, b.shape.size()) &&
         a.layout.halo == b.layout.halo && a.layout.padding == b.layout.padding;
}

bool is_its_input(const Output& output, const Graph& graph) {
  return output.into && is_stored_alike(graph[graph.inputs[*output.into]], graph[output.value]);
}

CommonMemory Overwrite::memory(const Frame& frame, const Piece& output) const {
  const Node& from = frame.graph()[input];
  const Node& to = frame.graph()[reshard];
  Layout storage = from.layout;
  storage.order = allocation_order(from.layout, dims.size());
  storage.strides.clear();
  storage.offset = 0;
  const Allocation held = frame.allocation(input, storage);
  const Piece whole = whole_piece(0, held.offset, frame.extents(input), held.strides);
  CommonMemory memory = {{0, output.buffer, 0, 0}, whole, {}, size_of(from.type)};
  for (const int dim : storage.order) {
    memory.source.dims[dims[dim]] = whole.dims[dim];
    memory.source_order.push_back(dims[dim]);
  }
  if (frame.elements(reshard) == 0) return memory;
  const auto [low, high] = output.reach();
  const Allocation wanted = frame.allocation(reshard, to.layout);
  memory.all.address = is_its_input ? low : output.base.value - wanted.offset;
  // What lies between the elements of a tensor that stays as it is belongs to the caller.
  if (!is_its_input || high - low + 1 == output.elements())
    memory.all.elements = is_its_input ? output.elements() : wanted.elements;
  return memory;
}

std::map<ValueId, Overwrite> overwrites_in(const Graph& graph) {
  const std::vector<std::set<ValueId>> users = graph.users();
  const std::vector<bool> live = graph.live();
  std::map<ValueId, Overwrite> found;
  for (const Output& output : graph.outputs) {
    const Node& node = graph[output.value];
    if (!output.into || node.op->kind != OpKind::Reshard || node.layout.preimage ||
        node.shape.empty() ||
        collective_kind(graph[node.operands[0]].layout, node.layout, values_of(node.shape)))
      continue;
    const ValueId input = graph.inputs[*output.into];
    if (const auto dims = dims_in(output.value, input, graph, users, live))
      found.emplace(output.value,
                    Overwrite{output.value, input, *dims, is_its_input(output, graph)});
  }
  return found;
}

Graph with_local_moves(Graph graph, const Machine& machine) {
  if (!machine.scratch_limit) return graph;
  Graph trial = graph;
  const auto add_move = [](Graph& to, size_t position) {
    ValueId& value = to.outputs[position].value;
    Node move = as_copy_of(to[value], value);
    move.op = &find_op("<reshard>");
    move.schedule.clear();
    value = to.append(std::move(move));
  };
  for (size_t k = 0; k < graph.outputs.size(); ++k) {
    const Node& node = graph[graph.outputs[k].value];
    if (graph.outputs[k].into && node.op->kind != OpKind::Reshard &&
        product(largest_share(node)) * size_of(node.type) > *machine.scratch_limit)
      add_move(trial, k);
  }
  const std::map<ValueId, Overwrite> overwrites = overwrites_in(trial);
  for (size_t k = 0; k < graph.outputs.size(); ++k) {
    const auto found = overwrites.find(trial.outputs[k].value);
    if (found != overwrites.end() && found->first != graph.outputs[k].value &&
        !(found->second.is_its_input && std::ranges::is_sorted(found->second.dims)))
      add_move(graph, k);
  }
  return graph;
}

}  // namespace meshfuse
