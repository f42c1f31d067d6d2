// Ops that cut, extend or rearrange one dimension.
#include <algorithm>

#include "ir/ops/family.h"

namespace meshfuse {
namespace {

const Size& argument(const Node& node, size_t position) { return node.integers[position][0]; }

Size extent_of(const Node& node, const Graph& graph) {
  return graph[node.operands[0]].shape[dim_of(node, graph)];
}

// Python's rules for a slice's start or stop, without a branch, so that they hold for names too.
Size clamped(const Size& position, const Size& extent, bool backward) {
  const Size from_front = position + extent * min(max(0 - position, 0), 1);
  return backward ? max(min(from_front, extent - 1), -1) : min(max(from_front, 0), extent);
}

Resizing resize_slice(const Node& node, const Graph& graph) {
  const Size& step = argument(node, 3);
  MF_USER_CHECK(!step.is(0), "the step cannot be 0");
  // A named step's direction is unknown until it is bound.
  if (!step.known()) return {dim_of(node, graph), unknown_size(graph, 0), {}};
  const bool backward = step.value() < 0;
  const Size extent = extent_of(node, graph);
  const Size start = clamped(argument(node, 1), extent, backward);
  const Size distance = clamped(argument(node, 2), extent, backward) - start;
  const Size length = max(0 - (0 - distance) / step, 0);
  return {dim_of(node, graph), length, {{0, 0, length, start, step}}};
}

Resizing resize_pad(const Node& node, const Graph& graph) {
  const Size& before = argument(node, 1);
  const Size& after = argument(node, 2);
  const Size extent = extent_of(node, graph);
  const Size padded = extent + before + after;
  MF_USER_CHECK(!padded.known() || padded.value() >= 0,
                "({}, {}) removes more than the {} elements of dimension {}", before.to_string(),
                after.to_string(), extent.to_string(), dim_of(node, graph));
  const Size kept = max(extent + min(before, 0) + min(after, 0), 0);
  return {dim_of(node, graph), padded, {{0, max(before, 0), kept, max(0 - before, 0)}}, /*fill=*/1};
}

Resizing resize_cat(const Node& node, const Graph& graph) {
  Resizing resizing = {dim_of(node, graph), 0, {}};
  for (const int operand : sequence(node.operands.size())) {
    const Size& length = graph[node.operands[operand]].shape[resizing.dim];
    resizing.stretches.push_back({operand, resizing.extent, length, 0});
    resizing.extent = resizing.extent + length;
  }
  return resizing;
}

Resizing resize_flip(const Node& node, const Graph& graph) {
  const Size extent = extent_of(node, graph);
  return {dim_of(node, graph), extent, {{0, 0, extent, extent - 1, -1}}};
}

Resizing resize_roll(const Node& node, const Graph& graph) {
  const Size extent = extent_of(node, graph);
  const Size shift = argument(node, 1) % max(extent, 1);
  return {
      dim_of(node, graph), extent, {{0, 0, shift, extent - shift}, {0, shift, extent - shift, 0}}};
}

void infer_resize(Node& node, const Graph& graph) {
  const Resizing resizing = node.op->resize(node, graph);
  infer_copy(node, graph);
  node.shape[resizing.dim] = resizing.extent;
}

void infer_pad(Node& node, const Graph& graph) {
  check_fill(graph[node.operands[1]].shape);
  infer_resize(node, graph);
  check_literal_fits(graph[node.operands[1]], node.type);
}

void infer_cat(Node& node, const Graph& graph) {
  MF_USER_CHECK(!node.operands.empty(), "it needs at least one tensor");
  const std::vector<Size>& first = graph[node.operands[0]].shape;
  const int dim = dim_of(node, graph);
  std::vector<PromotedOperand> types;
  for (const ValueId operand : node.operands) {
    check_alike_but_for(dim, first, graph[operand].shape);
    types.push_back({graph[operand].type, PromotedOperand::Standing::Tensor});
  }
  infer_resize(node, graph);
  node.type = common_type(types);
}

Factors resize_factors(const Node& node, const Graph& graph, size_t operand) {
  Factors factors;
  for (const int dim : sequence(graph[node.operands[operand]].shape.size())) {
    factors.push_back(dim == dim_of(node, graph) ? std::nullopt : std::optional(dim));
  }
  return factors;
}

// The reference's own account of each op: for a result index, an operand and an index into it.
using Origin = std::pair<size_t, int64_t>;

template <Origin (*kOrigin)(const Node&, const std::vector<int64_t>& extents, int64_t index)>
void evaluate_resize(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                     const Array& result) {
  const int dim = dim_of(node, graph);
  const std::vector<int64_t> extents = mapped(operands, [&](const Array& operand) {
    return operand.shape().empty() ? 1 : operand.shape()[dim];
  });
  const int64_t extent = result.shape()[dim];
  const int64_t inner = row_major_strides(result.shape())[dim];
  if (result.elements() == 0) return;
  parallel_for(result.elements() / inner, ceil_div(kElementGrain, inner),
               [&](int64_t begin, int64_t end) {
                 for (int64_t line = begin; line < end; ++line) {
                   const auto [from, index] = kOrigin(node, extents, line % extent);
                   const int64_t step = operands[from].shape().empty() ? 0 : 1;
                   const int64_t start = (line / extent * extents[from] + index) * inner;
                   for (int64_t i = 0; i < inner; ++i)
                     convert_element(operands[from], (start + i) * step, result, line * inner + i);
                 }
               });
}

Origin slice_origin(const Node& node, const std::vector<int64_t>& extents, int64_t index) {
  const int64_t start = argument(node, 1).value();
  const int64_t first =
      std::clamp<int64_t>(start < 0 ? start + extents[0] : start, 0, extents[0] - 1);
  return {0, first + index * argument(node, 3).value()};
}

Origin pad_origin(const Node& node, const std::vector<int64_t>& extents, int64_t index) {
  const int64_t inside = index - argument(node, 1).value();
  return {inside >= 0 && inside < extents[0] ? 0 : 1, inside};
}

Origin cat_origin(const Node& /*node*/, const std::vector<int64_t>& extents, int64_t index) {
  size_t operand = 0;
  while (index >= extents[operand]) index -= extents[operand++];
  return {operand, index};
}

Origin flip_origin(const Node& /*node*/, const std::vector<int64_t>& extents, int64_t index) {
  return {0, extents[0] - 1 - index};
}

Origin roll_origin(const Node& node, const std::vector<int64_t>& extents, int64_t index) {
  return {0, (index - argument(node, 1).value() % extents[0] + extents[0]) % extents[0]};
}

// A stretch of the adjoint, back where it came from in a dimension of that extent.
Value put_back(const Value& adjoint, int dim, Stretch<Size> stretch, const Size& extent) {
  Value part = slice(adjoint, dim, stretch.start, stretch.start + stretch.length);
  std::vector<Size> shape = part.shape();
  if (stretch.step.value() < 0) {
    part = flip(part, dim);
    stretch.source = stretch.source + (stretch.length - 1) * stretch.step;
  }
  const int64_t step = std::abs(stretch.step.value());
  shape[dim] = stretch.length * step;
  if (step > 1) part = reshape(pad(unsqueezed(part, dim + 1), dim + 1, 0, step - 1), shape);
  const Size after = extent - stretch.source - shape[dim];
  return stretch.source.is(0) && after.is(0) ? part : pad(part, dim, stretch.source, after);
}

std::optional<Value> resize_gradient(const Pullback& at) {
  const Resizing resizing = at.node.op->resize(at.node, at.graph());
  MF_USER_CHECK(!resizing.stretches.empty(), "a slice's step must be a number, not a name");
  if (resizing.fill == at.position) {
    const Value nowhere = cast(full_like(at.operand(0), 0), DType::Bool);
    return where(add_node(nowhere.graph(), *at.node.op, {{nowhere, true}, at.node.integers}),
                 at.adjoint, 0);
  }
  const std::vector<Size> shape = at.operand(at.position).shape();
  std::optional<Value> total;
  for (const Stretch<Size>& stretch : resizing.stretches) {
    if (stretch.operand != static_cast<int>(at.position)) continue;
    const Value term = put_back(at.adjoint, resizing.dim, stretch, shape[resizing.dim]);
    total = total ? *total + term : term;
  }
  return total->shape() == shape ? total : reshape(*total, shape);
}

}  // namespace

std::vector<Op> resize_ops() {
  using enum Parameter::Kind;
  const Parameter dim = {"dim", Integer};
  const auto row = [](std::string_view name, std::vector<Parameter> parameters, auto infer,
                      auto evaluate, auto resize) {
    Op op = {name,           OpKind::Resize, std::move(parameters), infer,
             resize_factors, evaluate,       resize_gradient};
    op.resize = resize;
    return op;
  };
  return {
      row("slice", {{"a"}, dim, {"start", Integer}, {"stop", Integer}, {"step", Integer, 1}},
          infer_resize, evaluate_resize<slice_origin>, resize_slice),
      row("pad", {{"a"}, dim, {"before", Integer}, {"after", Integer}, {"value", Tensor, 0}},
          infer_pad, evaluate_resize<pad_origin>, resize_pad),
      row("cat", {{"tensors", Tensors}, dim}, infer_cat, evaluate_resize<cat_origin>, resize_cat),
      row("flip", {{"a"}, dim}, infer_resize, evaluate_resize<flip_origin>, resize_flip),
      row("roll", {{"a"}, dim, {"shift", Integer}}, infer_resize, evaluate_resize<roll_origin>,
          resize_roll),
  };
}

}  // namespace meshfuse
