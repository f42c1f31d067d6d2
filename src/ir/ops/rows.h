#pragma once

#include "ir/ops/op.h"

namespace meshfuse {

/// The rows that a node reduces, for writing it out as plain reductions. A row may be in parts, for
/// blocks or ranks that cannot wait for each other. Which elements make a part is up to the one
/// kernel that computes all of a row's `part` calls.
class Rows {
 public:
  /// `node` is not in `graph` yet, but its operands are. `parts` counts those of all ranks; with
  /// none the rows are whole.
  Rows(std::shared_ptr<Graph> graph, const Node& node, std::optional<Size> parts, bool may_revisit);

  bool are_whole() const { return !parts_; }
  /// Whether a further kernel may look up a few of their elements, at little cost beside the first.
  bool may_revisit() const { return may_revisit_; }
  /// The elements in a row.
  const Size& count() const { return count_; }
  /// Each element's index along the first reduced dimension.
  Value indices() const;

  /// Reduces each part by the op called `reduction`, keeping the dimensions.
  Value part(std::string_view reduction, const Value& elements) const;
  /// What `part` gave for the part that an element is in.
  Value own(const Value& parts) const;
  /// Reduces the parts of each row, keeping the dimensions.
  Value join(std::string_view reduction, const Value& parts) const;
  /// The same, in the shape of the node's result.
  Value finish(std::string_view reduction, const Value& parts) const;

 private:
  std::shared_ptr<Graph> graph_;
  std::vector<Size> dims_, shape_, result_shape_;
  Size count_;
  std::optional<Size> parts_;
  bool may_revisit_;
};

}  // namespace meshfuse
