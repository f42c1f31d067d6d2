#pragma once

#include "segment/segment.h"

// What one root's kernel would compute and read if it were alone.
namespace meshfuse {

struct RootTrace {
  /// With the root as its only one.
  RootGroup group;
  /// The values that it computes or reads along all of the space's axes but that of parts, each
  /// with the axes of its dimensions.
  std::map<ValueId, std::vector<int>> footprint;
  std::vector<ValueId> reads, computes;
  /// Those of `reads` that it cannot compute itself, and why.
  std::map<ValueId, std::string> cuts;
  /// Whether it reduces some of an operand's rows only, or them in another order.
  bool picks_rows = false;
};

class RootTracer {
 public:
  explicit RootTracer(const Graph& graph);

  /// `is_stored` says which values the root is to read in any case.
  RootTrace trace(ValueId root, const std::function<bool(ValueId)>& is_stored) const;
  /// The last of the ops that work on a value alone, element by element.
  ValueId epilogue_of(ValueId id) const { return epilogue_[id]; }

 private:
  class Attempt;

  RootTrace trace_as(ValueId root, std::optional<ValueId> shaped_like,
                     const std::function<bool(ValueId)>& is_stored) const;
  ValueId find_value_before_reshape(ValueId id) const;

  const Graph& graph_;
  Frame whole_;
  // Whether computing a value is no more work than reading a stored copy would be.
  std::vector<bool> is_view_;
  // Whether a value comes of one that the user has scheduled.
  std::vector<bool> follows_schedule_;
  std::vector<ValueId> epilogue_;
  // What the last reshape before a value was made of, with only elementwise ops since; else itself.
  std::vector<ValueId> before_reshape_;
};

/// Whether a root, if it spans the axes of a reduction's operand, is stored in that one's order.
bool is_written_as_read(const Root& root, const Node& operand, const std::vector<int>& axes,
                        const Graph& graph);

/// Whether a value is not computed in a group, but before its phase's groups.
bool comes_first(const Node& node);

/// Whether a dimension needs an axis: it is not of size one on every rank.
bool needs_axis(const Node& node, int dim);

}  // namespace meshfuse
