#include <algorithm>

#include "ir/ops/library_nodes.h"
#include "sharding/calls.h"

namespace meshfuse {
namespace {

// A call on fewer elements takes longer to launch than to run.
constexpr int64_t kLeastElementsInCall = int64_t{1} << 20;

struct BatchAxis {
  int64_t extent, from, to;
};

// Those that follow each other in both boxes are one. The first is the library's own batch.
std::vector<BatchAxis> batch_axes(int dim, const Piece& from, const Piece& to) {
  std::vector<BatchAxis> dims;
  for (const int d : sequence(from.dims.size())) {
    if (d != dim && from.dims[d].span.length > 1)
      dims.push_back(
          {from.dims[d].span.length, from.dims[d].stride.value, to.dims[d].stride.value});
  }
  std::ranges::sort(dims, {}, &BatchAxis::from);
  std::vector<BatchAxis> axes;
  for (const BatchAxis& next : dims) {
    if (!axes.empty() && next.from == axes.back().from * axes.back().extent &&
        next.to == axes.back().to * axes.back().extent) {
      axes.back().extent *= next.extent;
    } else {
      axes.push_back(next);
    }
  }
  if (axes.empty()) axes.push_back({1, from.elements(), to.elements()});
  return axes;
}

std::vector<int> order_for_lines(int dim, const Piece& like) {
  std::vector<int> order = sequence(like.dims.size());
  std::ranges::stable_sort(order, std::greater(),
                           [&](int d) { return std::pair(d != dim, like.dims[d].stride.value); });
  return order;
}

}  // namespace

bool can_transform(const Graph& graph, ValueId value, const Piece& operand, const Piece& result) {
  const Node& node = graph[value];
  const int dim = TransformNode(node).dim;
  const std::vector<BatchAxis> axes = batch_axes(dim, operand, result);
  const auto takes = [&](const Piece& piece, DType type, int64_t BatchAxis::* stride) {
    const auto goes_forward = [](const Piece::Dim& d) {
      return d.span.length == 1 || d.stride.value > 0;
    };
    const auto is_even = [&](const BatchAxis& axis) { return axis.*stride % 2 == 0; };
    // cuFFT needs reals aligned as complex numbers are.
    return std::ranges::all_of(piece.dims, goes_forward) &&
           (category_of(type) == Category::Complex ||
            (piece.base.value % 2 == 0 && std::all_of(axes.begin() + 1, axes.end(), is_even)));
  };
  return takes(operand, graph[node.operands[0]].type, &BatchAxis::from) &&
         takes(result, node.type, &BatchAxis::to) &&
         (axes.size() == 1 ||
          axes[0].extent * result.dims[dim].span.length >= kLeastElementsInCall);
}

void add_transform(ValueId value, bool is_only_reader, LocalMemory& memory) {
  const Graph& graph = memory.frame.graph();
  const Node& node = graph[value];
  if (memory.frame.elements(value) == 0) return write_without_library(value, memory);
  const int dim = TransformNode(node).dim;
  const Piece tensor = memory.tensors.at(value);
  const auto is_readable = [&](const Piece& piece) {
    Layout dense;
    dense.order = order_for_lines(dim, piece);
    const Extents& extents = memory.frame.extents(value);
    const Piece scratch = whole_piece(0, 0, extents, allocation_of(dense, extents).strides);
    return can_transform(graph, value, piece, scratch) &&
           (category_of(node.type) == Category::Complex ||
            (is_only_reader && memory.is_own_scratch(node.operands[0], piece)));
  };
  const auto held = memory.stored.find(node.operands[0]);
  const std::optional<Storage> before =
      held == memory.stored.end() ? std::nullopt : std::optional(held->second);
  const Piece operand =
      library_operand(node.operands[0], node, is_readable, memory, order_for_lines(dim, tensor));
  const auto is_writable = [&](const Piece& piece) {
    return can_transform(graph, value, operand, piece);
  };
  memory.call(value, {operand},
              library_result(value, is_writable, memory, order_for_lines(dim, operand)));
  // Later steps must not read a copy that the call has destroyed.
  if (category_of(node.type) == Category::Real) {
    memory.stored.erase(node.operands[0]);
    if (before) memory.stored[node.operands[0]] = *before;
  }
  deliver_library_result(value, memory);
}

LibraryCalls plan_transform(const Graph& graph, ValueId value, const Piece& operand,
                            const Piece& result) {
  const Node& node = graph[value];
  const TransformNode step(node);
  const std::vector<BatchAxis> axes = batch_axes(step.dim, operand, result);
  const auto stride_of = [&](const Piece& piece) {
    return piece.dims[step.dim].span.length > 1 ? piece.dims[step.dim].stride.value : 1;
  };
  const Fourier form = {step.length.value(),
                        axes[0].extent,
                        step.is_inverse,
                        {graph[node.operands[0]].type, stride_of(operand), axes[0].from},
                        {node.type, stride_of(result), axes[0].to}};
  LibraryCalls calls = {
      value,
      form,
      {{operand.buffer, operand.elements()}, {result.buffer, result.elements(), true}},
      {{operand.base.value, result.base.value}}};
  for (auto axis = axes.begin() + 1; axis != axes.end(); ++axis)
    calls.repeat(axis->extent, {axis->from, axis->to});
  return calls;
}

}  // namespace meshfuse
