#pragma once

#include <vector>

#include "index/expr.h"

namespace meshfuse {

/// Where a tile's elements lie in shared memory: row by row, with a gap after every few rows that
/// moves the next ones to other banks. Rows stay aligned for vectors.
struct SharedLayout {
  int64_t pitch;
  int64_t rows_between_gaps = 1;
  int64_t gap = 0;

  Expr address(Expr row, Expr column) const;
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
