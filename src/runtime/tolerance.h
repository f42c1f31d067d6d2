#pragma once

#include "ir/reference.h"
#include "meshfuse/testing.h"

// How far a right result may lie from the reference's.
namespace meshfuse::testing {

/// Follows the reference evaluator, and bounds each value's error by the types on the way to it and
/// the lengths of the reductions.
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

/// Those bounds miss what cancellation or a steep function makes of an error. This gives, as f64,
/// how far each element of each output moves when the reference is run again with its sums and math
/// functions shaken in their last bits.
Arrays sensitivities(const Fusion& fusion, const Arrays& inputs, const Sizes& sizes,
                     const Scalars& scalars, const Arrays& expected);

}  // namespace meshfuse::testing
