#include "access/shifted.h"

#include <algorithm>

namespace meshfuse {
namespace {

// Where a piece is at an end of `all`, takes it on to that end of the window.
bool extend(Piece& piece, size_t dim, const Span& all, const Span& window) {
  Span& span = piece.dims[dim].span;
  const int64_t before =
      span.start == all.start ? std::max<int64_t>(0, all.start - window.start) : 0;
  const int64_t after =
      span.end() == all.end() ? std::max<int64_t>(0, window.end() - all.end()) : 0;
  if (before + after == 0) return true;
  if (span.count > 1) return false;
  span = interval(span.start - before, span.length + before + after);
  piece.base = piece.base - Int(before * piece.dims[dim].stride.value, true);
  return true;
}

}  // namespace

std::optional<Shifted> shifted_to(const Index& variables, const std::vector<Span>& window,
                                  const Index& index, const Conditions& conditions,
                                  const Storage& storage) {
  Shifted shifted = {{}, storage};
  for (const Expr& entry : index) shifted.index.push_back(entry - entry.constant());
  const std::vector<std::optional<int>> axes = plain_axes(shifted.index, variables);
  for (size_t d = 0; d < axes.size(); ++d) {
    int64_t extent = 0;
    for (const Piece& piece : storage) extent = std::max(extent, piece.dims[d].span.end());
    if (axes[d] ? std::ranges::count(axes, axes[d]) > 1 : extent > 1) return std::nullopt;
    if (!axes[d]) continue;
    const int64_t shift = index[d].constant().value;
    for (Piece& piece : shifted.storage) {
      piece.dims[d].span.start -= shift;
      if (!conditions.empty() && !extend(piece, d, interval(-shift, extent), window[*axes[d]]))
        return std::nullopt;
    }
  }
  return shifted;
}

}  // namespace meshfuse
