#pragma once

#include <functional>
#include <map>
#include <vector>

#include "access/frame.h"
#include "index/division.h"

// Follows index maps from results back to the values that they read.
namespace meshfuse {

/// The most terms of a reduction that are taken one by one.
inline constexpr int64_t kMostTerms = 16;

/// A value at one index.
struct Use {
  /// One of an operand's uses.
  struct Source {
    ValueId value;
    int use;
    /// For a resize op: where this source is the one taken. The last is taken wherever no other is.
    Conditions when{};
  };
  Index index;
  /// It is needed, and its index is in range, only where these hold.
  Conditions conditions;
  /// Empty for a leaf. Ids come first, and then the table or the terms if any id can be in range.
  std::vector<Source> sources{};
  /// The number that an iota, a random op or a lookup takes from its index.
  Expr number{};
  /// For a reduction: whether its one source stands for all the terms.
  bool over_axes = false;
  /// For an op that takes ids: the size that they index.
  Int extent{};
  /// For a segment sum or an update: the index in this rank's result that the id leads to.
  Index slots{};
};

class Trace {
 public:
  Trace(const Frame& frame, ExprPool& pool) : frame_(frame), pool_(pool) {}

  /// Asks for a value at an index. Returns the position among the value's uses.
  int need(ValueId value, const Index& index, const Conditions& conditions = {});
  /// Asks for a value along the given axes: its own, or those of another that it is a reshape of.
  int need_along(ValueId value, const std::vector<int>& axes, const Index& variables,
                 std::optional<ValueId> shaped_like);

  /// Has a reduction take its operand at this index, whose variables the kernel runs through, for
  /// the uses that agree with it. Any other use takes each term at an index of its own.
  void reduce_at(ValueId value, Index index) { reduced_at_[value] = std::move(index); }
  /// Gives the index of the part at hand.
  void set_part(Expr part) { part_ = part; }
  /// Each axis's variable, or zero for none.
  Index index_of(const std::vector<int>& axes, const Index& variables) const;

  /// Adds all that the uses so far need. `is_leaf` is asked once for each value, when its uses are
  /// complete, and stops the trace there.
  void complete(const std::function<bool(ValueId, const std::vector<Use>&)>& is_leaf);

  const std::map<ValueId, std::vector<Use>>& uses() const { return uses_; }
  /// For each lookup atom's number, the use that it belongs to.
  const std::vector<Use::Source>& lookups() const { return lookups_; }

 private:
  struct Point {
    Extents extents;
    Index index;
  };

  Index reshape(const Point& point, const Extents& to);
  void expand(ValueId value, int position, Use& use);
  void expand_resize(ValueId value, Use& use);
  void expand_reduction(ValueId value, Use& use);
  void expand_segments(ValueId value, int position, Use& use);
  void expand_update(ValueId value, int position, Use& use);
  void take_id(ValueId value, int position, Use& use, const Index& at_ids, Int extent);
  void expand_lookup(ValueId value, int position, Use& use);
  Index along_factors(ValueId value, size_t operand, const Index& index) const;
  Use::Source source(ValueId operand, const Index& index, const Conditions& conditions);

  const Frame& frame_;
  ExprPool& pool_;
  std::map<ValueId, std::vector<Use>> uses_;
  std::vector<Use::Source> lookups_;
  std::map<ValueId, Index> reduced_at_;
  // Points of reshaped values, each with the point along the kernel's axes that it stands for.
  std::vector<std::pair<Point, Point>> plain_points_;
  Expr part_;
  // The variables of all but the last dimension of each result.
  Index outer_axes_;
};

/// A variable for each index of a box that is not empty, or is treated as if it were not.
Index variables_over(const std::vector<Span>& box, ExprPool& pool);
std::vector<Span> box_of(const Extents& extents);

/// For each entry of `index`, which of `variables` it is; none for any other expression.
std::vector<std::optional<int>> plain_axes(const Index& index, const Index& variables);

}  // namespace meshfuse
