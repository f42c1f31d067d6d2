#include "access/matrices.h"

#include "access/addresses.h"
#include "base/gpu.h"
#include "ir/ops/library_nodes.h"

namespace meshfuse {
namespace {

struct Axis {
  int64_t extent, stride;
};

Axis from_end(const Piece& piece, size_t position) {
  const Piece::Dim& dim = piece.dims[piece.dims.size() - position];
  return {dim.span.length, dim.stride.value};
}

std::optional<Gemm::Matrix> as_matrix(Axis rows, Axis columns) {
  for (const bool is_transposed : {false, true}) {
    const Axis inner = is_transposed ? rows : columns;
    const Axis outer = is_transposed ? columns : rows;
    if ((inner.extent == 1 || inner.stride == 1) &&
        (outer.extent == 1 || outer.stride >= inner.extent))
      return Gemm::Matrix{is_transposed, outer.extent == 1 ? inner.extent : outer.stride};
  }
  return std::nullopt;
}

// A dimension of the batch, with its stride in each of the three.
struct BatchAxis {
  int64_t extent, a, b, c;
};

// Innermost first, with those that follow each other in all three as one.
std::vector<BatchAxis> batch_axes(const Piece& a, const Piece& b, const Piece& c) {
  const auto stride_in = [](const Piece& piece, size_t position) {
    return position > piece.dims.size() || from_end(piece, position).extent == 1
               ? 0
               : from_end(piece, position).stride;
  };
  std::vector<BatchAxis> axes;
  for (size_t position = 3; position <= c.dims.size(); ++position) {
    const BatchAxis next = {from_end(c, position).extent, stride_in(a, position),
                            stride_in(b, position), stride_in(c, position)};
    if (next.extent == 1) continue;
    BatchAxis* const last = axes.empty() ? nullptr : &axes.back();
    if (last != nullptr && next.a == last->a * last->extent && next.b == last->b * last->extent &&
        next.c == last->c * last->extent) {
      last->extent *= next.extent;
    } else {
      axes.push_back(next);
    }
  }
  return axes;
}

void swap_last_two(Piece& piece) {
  std::swap(piece.dims.back(), piece.dims[piece.dims.size() - 2]);
}

}  // namespace

bool is_view_op(const Node& node, const Graph& graph) {
  const OpKind kind = node.op->kind;
  return kind == OpKind::Move || kind == OpKind::Reshape ||
         (kind == OpKind::Resize && node.operands.size() == 1 &&
          node.op->resize(node, graph).stretches.size() == 1);
}

std::optional<Piece> strided_view(const Frame& frame, ValueId value, const Stored& stored) {
  ExprPool pool;
  const Index variables = variables_over(box_of(frame.extents(value)), pool);
  Trace trace(frame, pool);
  trace.need(value, variables);
  trace.complete([&](ValueId id, const std::vector<Use>&) {
    return stored.contains(id) || !is_view_op(frame.graph()[id], frame.graph());
  });
  const auto& [base, uses] = *trace.uses().begin();
  const auto storage = stored.find(base);
  if (storage == stored.end() || !is_one_box(storage->second)) return std::nullopt;

  const Piece& whole = storage->second[0];
  Expr address = pool.constant(whole.base);
  for (size_t d = 0; d < whole.dims.size(); ++d)
    address = address + uses[0].index[d] * whole.dims[d].stride;
  std::vector<Int> strides;
  for (const Expr& variable : variables) {
    strides.push_back(address.coefficient(variable));
    address = address - variable * strides.back();
  }
  if (!address.is_constant()) return std::nullopt;
  return whole_piece(whole.buffer, address.constant(), frame.extents(value), strides);
}

bool holds_matrices(const Piece& piece) {
  return as_matrix(from_end(piece, 2), from_end(piece, 1)).has_value();
}

LibraryCalls plan_product(const Graph& graph, ValueId value, Piece a, Piece b, const Piece& result,
                          const Piece* bias) {
  const Node& node = graph[value];
  Piece c = result;
  if (contracted_dim(node, graph, 1) + 1 == std::ssize(graph[node.operands[1]].shape))
    swap_last_two(b);
  // The transposed result is the product of the transposed operands, the other way round.
  if (as_matrix(from_end(c, 2), from_end(c, 1))->is_transposed) {
    for (Piece* piece : {&a, &b, &c}) swap_last_two(*piece);
    std::swap(a, b);
  }

  std::vector<BatchAxis> batch = batch_axes(a, b, c);
  Axis a_rows = from_end(a, 2);
  Axis c_rows = from_end(c, 2);
  // Where b is the same throughout, the batch is just more rows.
  if (!batch.empty() && batch[0].b == 0) {
    const bool follows =
        batch[0].a == a_rows.extent * a_rows.stride && batch[0].c == c_rows.extent * c_rows.stride;
    const Axis more_a = {a_rows.extent * batch[0].extent, follows ? a_rows.stride : batch[0].a};
    const Axis more_c = {more_a.extent, follows ? c_rows.stride : batch[0].c};
    const std::optional<Gemm::Matrix> joined = as_matrix(more_c, from_end(c, 1));
    if ((follows || a_rows.extent == 1) && as_matrix(more_a, from_end(a, 1)) && joined &&
        !joined->is_transposed) {
      a_rows = more_a;
      c_rows = more_c;
      batch.erase(batch.begin());
    }
  }
  Gemm gemm = {graph[node.operands[0]].type, node.type, a_rows.extent, from_end(c, 1).extent,
               from_end(a, 1).extent};
  gemm.a = *as_matrix(a_rows, from_end(a, 1));
  gemm.b = *as_matrix(from_end(b, 2), from_end(b, 1));
  gemm.c = *as_matrix(c_rows, from_end(c, 1));
  gemm.has_bias = bias != nullptr;

  // The library takes the longest axis of the batch that runs forward, and the rest are calls.
  const auto length = [](const BatchAxis& axis) {
    return std::min({axis.a, axis.b, axis.c}) < 0 || axis.extent > INT32_MAX ? 0 : axis.extent;
  };
  const auto longest = std::ranges::max_element(batch, {}, length);
  if (longest != batch.end() && length(*longest) > 0) {
    gemm.batch = longest->extent;
    gemm.a.batch_stride = longest->a;
    gemm.b.batch_stride = longest->b;
    gemm.c.batch_stride = longest->c;
    batch.erase(longest);
  }
  LibraryCalls product = {
      value,
      {},
      {{a.buffer, a.elements()}, {b.buffer, b.elements()}, {c.buffer, c.elements(), true}},
      {{a.base.value, b.base.value, c.base.value}}};
  std::vector<std::vector<int64_t>>& calls = product.addresses;
  if (bias != nullptr) {
    product.arguments.push_back({bias->buffer, bias->elements()});
    calls[0].push_back(bias->base.value);
  }
  for (const BatchAxis& axis : batch) product.repeat(axis.extent, {axis.a, axis.b, axis.c});
  int64_t alignment = kVectorBytes;
  const auto note = [&](int64_t in_a, int64_t in_b, int64_t in_c) {
    alignment = std::gcd(alignment, std::gcd(std::gcd(in_a, in_b) * size_of(gemm.type),
                                             in_c * size_of(gemm.result_type)));
  };
  for (const std::vector<int64_t>& call : calls) note(call[0], call[1], call[2]);
  note(gemm.a.batch_stride, gemm.b.batch_stride, gemm.c.batch_stride);
  gemm.alignment = static_cast<int>(alignment);

  product.form = gemm;
  return product;
}

}  // namespace meshfuse
