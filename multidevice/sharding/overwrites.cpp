#include "sharding/overwrites.h"

#include <algorithm>
#include <utility>

#include "access/row_shape.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/pattern.h"

namespace meshfuse {
namespace {

// For each of the input's dimensions, that of `source`, if each element of that comes of one of the
// input and nothing else does. What `user` leads to does not count.
std::optional<std::vector<int>> dims_in(ValueId source, ValueId input, ValueId user,
                                        const Graph& graph) {
  using enum OpKind;
  const std::vector<bool> live = graph.live();
  std::map<ValueId, std::vector<int>> images = {{input, sequence(graph[input].shape.size())}};
  for (ValueId id = input + 1; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const OpKind kind = node.op->kind;
    for (size_t k = 0; k < node.operands.size() && live[id] && id != user; ++k) {
      const auto image = images.find(node.operands[k]);
      if (image == images.end()) continue;
      if ((kind != Elementwise && kind != Cast && kind != Where && kind != Move) ||
          node.shape.size() != image->second.size())
        return std::nullopt;
      const Factors factors = node.op->factors(node, graph, k);
      std::vector<int> dims;
      for (const int dim : image->second) dims.push_back(factors[dim].value_or(-1));
      if (std::ranges::count(dims, -1) > 0 || images.try_emplace(id, dims).first->second != dims)
        return std::nullopt;
    }
  }
  const auto is_image = [&](const Output& output) { return images.contains(output.value); };
  if (!images.contains(source) || std::ranges::any_of(graph.outputs, is_image)) return std::nullopt;
  return images[source];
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

std::optional<Overwrite> overwrite_by(ValueId reshard, const Graph& graph) {
  const auto output = std::ranges::find(graph.outputs, reshard, &Output::value);
  const Node& node = graph[reshard];
  if (output == graph.outputs.end() || !output->into || node.op->kind != OpKind::Reshard ||
      node.layout.preimage || node.shape.empty() ||
      collective_kind(graph[node.operands[0]].layout, node.layout, values_of(node.shape)))
    return std::nullopt;
  const ValueId input = graph.inputs[*output->into];
  const auto dims = dims_in(node.operands[0], input, reshard, graph);
  if (!dims) return std::nullopt;
  return Overwrite{reshard, input, *dims, is_its_input(*output, graph)};
}

Graph with_local_moves(Graph graph, const Machine& machine) {
  for (Output& output : graph.outputs) {
    const Node node = graph[output.value];
    if (!output.into || node.op->kind == OpKind::Reshard ||
        product(largest_share(node)) * size_of(node.type) <=
            machine.scratch_limit.value_or(INT64_MAX))
      continue;
    const bool is_alike = is_its_input(output, graph);
    Node move = as_copy_of(node, output.value);
    move.op = &find_op("<reshard>");
    move.schedule.clear();
    const ValueId value = std::exchange(output.value, graph.append(std::move(move)));
    const std::optional<Overwrite> overwrite = overwrite_by(output.value, graph);
    if (overwrite && !(is_alike && std::ranges::is_sorted(overwrite->dims))) continue;
    output.value = value;
    graph.nodes.pop_back();
  }
  return graph;
}

}  // namespace meshfuse
