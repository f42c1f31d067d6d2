// What the ops' rules for `grad` share.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace meshfuse {

/// One step of `grad`, from a node's result to one of its operands. A rule may leave dimensions
/// broadcast and types widened. Complex adjoints are conjugates, so one rule serves both
/// categories.
struct Pullback {
  /// A copy, since a rule adds to the graph.
  Node node;
  Value result, adjoint;
  size_t position;

  Value operand(size_t k) const { return {result.graph(), node.operands[k]}; }
  const Graph& graph() const { return *result.graph(); }
};

/// The rule of an op that passes its operand on.
inline std::optional<Value> same_adjoint(const Pullback& at) { return at.adjoint; }

/// A reduction's result or adjoint, with ones for the reduced dimensions.
Value with_reduced_dims(const Value& value, const Pullback& at);

/// Zeros in the shape of `table`, with `terms` added where `gather` would read them.
Value scattered(const Value& terms, int dim, const Value& ids, const Value& table);

}  // namespace meshfuse
