#include "access/storage.h"

#include <algorithm>

#include "ir/layout.h"

namespace meshfuse {

int64_t Piece::elements() const {
  return product_of(dims, [&](const Dim& dim) { return dim.span.size(); });
}

std::vector<int64_t> Piece::strides() const {
  return mapped(dims, [&](const Dim& dim) { return dim.stride.value; });
}

std::pair<int64_t, int64_t> Piece::reach() const {
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  for (const Dim& dim : dims) {
    sizes.insert(sizes.end(), {dim.span.length, dim.span.count});
    strides.insert(strides.end(), {dim.stride.value, dim.run_stride.value});
  }
  const auto [low, high] = reach_of(sizes, strides);
  return {base.value + low, base.value + high};
}

Piece Piece::part(const std::vector<Span>& spans) const {
  Piece piece = *this;
  for (size_t d = 0; d < dims.size(); ++d) {
    const auto offset = [&](int64_t index) {
      const auto [run, place] = locate(dims[d].span, index);
      return dims[d].run_stride.value * run + dims[d].stride.value * place;
    };
    const Span& span = spans[d];
    piece.base = piece.base + Int(offset(span.start), true);
    piece.dims[d].span = span;
    piece.dims[d].run_stride = {
        span.count > 1 ? offset(span.start + span.step) - offset(span.start) : 0, true};
  }
  return piece;
}

Piece whole_piece(BufferId buffer, Int base, const Extents& extents,
                  const std::vector<Int>& strides) {
  Piece piece = {buffer, base, {}};
  for (size_t d = 0; d < extents.size(); ++d) {
    piece.dims.push_back({interval(0, extents[d].value), strides[d], 0});
  }
  return piece;
}

Piece add_dense_buffer(DType type, const Extents& extents, std::vector<LocalBuffer>& buffers) {
  Piece piece = whole_piece(static_cast<BufferId>(buffers.size()), 0, extents,
                            allocation_of({}, extents).strides);
  buffers.push_back({type, 0, piece.elements()});
  return piece;
}

bool have_same_addresses(const Piece& a, const Piece& b) {
  return a.base.value == b.base.value &&
         std::ranges::equal(a.dims, b.dims, [](const Piece::Dim& x, const Piece::Dim& y) {
           return x.span.length <= 1 || x.stride.value == y.stride.value;
         });
}

int64_t elements_in(const Storage& storage) { return sum_of(storage, &Piece::elements); }

}  // namespace meshfuse
