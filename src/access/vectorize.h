#pragma once

#include <optional>
#include <vector>

#include "base/gpu.h"
#include "index/expr.h"

// The one analysis that decides how wide every access is, from its address alone.
namespace meshfuse {

/// A loop that is unrolled within a thread.
struct UnrolledLoop {
  Expr variable;
  int64_t extent;
  /// Whether accesses may be joined along it.
  bool is_vector;
};

/// An access done for `lanes` consecutive iterations of one loop at once. The expressions hold at
/// the first of them, and have `group`, the iteration divided by `lanes`, for that loop's variable.
struct VectorAccess {
  /// A position among the loops. None for a scalar access.
  std::optional<int> loop;
  Expr group;
  int lanes = 1;
  /// Elements moved: `lanes`, or 1 if all the lanes read one element.
  int width = 1;
  Expr address;
  /// Each must be non-negative for the access to happen.
  std::vector<Expr> conditions;
  /// Lane k also needs `e + k >= 0` for each e in `heads`, and `e - k >= 0` for each in `tails`.
  std::vector<Expr> heads{}, tails{};

  int guards() const { return static_cast<int>(conditions.size() + heads.size() + tails.size()); }
  /// Makes it happen for all lanes if any one needs it.
  void widen_to_all_lanes();
};

/// The widest form that can be proved. An access happens where all `conditions` are non-negative.
VectorAccess vectorize(Expr address, const std::vector<Expr>& conditions, int element_bytes,
                       const std::vector<UnrolledLoop>& loops);

}  // namespace meshfuse
