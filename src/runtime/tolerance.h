#pragma once

#include "ir/reference.h"
#include "meshfuse/testing.h"

namespace meshfuse::testing {

/// Follows the reference evaluator, and bounds how far a right result may lie from each of its
/// values: from the types on the way, the lengths of the reductions, and how much cancels in them.
class ErrorBounds {
 public:
  /// The graph still has its layouts.
  explicit ErrorBounds(const Graph& graph);

  void observe(const Graph& graph, ValueId value, const std::vector<Array>& operands,
               const Array& result);
  Tolerance tolerance(ValueId value, const Array& expected) const;

 private:
  // Relative, for each value.
  std::vector<double> errors_;
};

}  // namespace meshfuse::testing
