#pragma once

#include <vector>

#include "index/division.h"

namespace meshfuse {

/// Where a tile's elements lie in shared memory: row by row, with a gap after every few rows or
/// columns that moves the next ones to other banks. Vectors stay aligned.
struct SharedLayout {
  int64_t pitch;
  int64_t gap = 0;
  /// Between gaps; 0 for none.
  int64_t rows = 0, columns = 0;

  /// For numbers and for expressions.
  template <class T>
  T address(T row, T column) const {
    T result = row * pitch + column;
    if (rows > 0) result = result + floor_div(row, rows) * gap;
    if (columns > 0) result = result + floor_div(column, columns) * gap;
    return result;
  }
};

/// One instruction's use of a tile.
struct TileUse {
  Expr row, column;
  int width;
};

/// The smallest layout with the fewest bank conflicts, judged on the first warps.
SharedLayout choose_shared_layout(int64_t columns, int element_bytes,
                                  const std::vector<TileUse>& uses, Expr thread);

}  // namespace meshfuse
