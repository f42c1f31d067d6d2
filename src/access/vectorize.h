#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/gpu.h"
#include "index/division.h"

// The one analysis that decides how wide every access is, from its address alone.
namespace meshfuse {

/// A loop that is unrolled within a thread.
struct UnrolledLoop {
  Expr variable;
  int64_t extent;
  /// Whether accesses may be joined along it.
  bool is_vector;
};

/// An access at one point of a stage.
struct ScalarAccess {
  enum class Kind {
    /// Its lanes keep their order and their number, as a copy's must.
    Plain,
    /// Its lanes may be reversed.
    Reversible,
    /// Also, one read may serve all lanes.
    Load,
  };
  Kind kind;
  int element_bytes;
  Expr address;
  Conditions conditions{};
  /// If set, a load may read whole vectors around its elements, between these addresses.
  Expr lowest{}, highest{};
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
  /// Whether the last iteration has the lowest address.
  bool reversed = false;
  /// Whether it can happen although its first iteration is not needed.
  bool first_may_idle = false;
  Expr address;
  /// If set, the elements start this far past `address`, and run on into the next vector.
  Expr shift;
  /// If not empty, where each lane lies past `address`, in as many vectors as that takes.
  std::vector<int64_t> offsets;
  Conditions conditions;
  /// Element k also needs `e + k >= 0` for each e in `heads`, and `e - k >= 0` for each in `tails`.
  std::vector<Expr> heads{}, tails{};
  /// Why it is no wider.
  std::string limit{};

  int guards() const { return static_cast<int>(conditions.size() + heads.size() + tails.size()); }
  /// Makes it happen for all lanes if any one needs it.
  void widen_to_all_lanes();
  /// Cuts vectors only where they would leave the given addresses.
  void keep_within(Expr lowest, Expr highest);
};

/// The widest form that can be proved.
VectorAccess vectorize(const ScalarAccess& access, const std::vector<UnrolledLoop>& loops);

}  // namespace meshfuse
