#pragma once

#include <functional>
#include <map>
#include <vector>

#include "index/expr.h"
#include "ir/graph.h"

// Follows index maps from results back to the values that they read.
namespace meshfuse {

/// An expression for each dimension of a value.
using Index = std::vector<Expr>;

/// A value at one index.
struct Use {
  Index index;
  /// For each operand, its position among that operand's uses. Empty for a leaf.
  std::vector<int> operands{};
};

class Trace {
 public:
  Trace(const Graph& graph, ExprPool& pool) : graph_(graph), pool_(pool) {}

  /// Asks for a value at an index. Returns the position among the value's uses.
  int need(ValueId value, const Index& index);
  /// Adds all that the uses so far need. `is_leaf` is asked once for each value, when its uses are
  /// complete, and stops the trace there.
  void complete(const std::function<bool(ValueId, const std::vector<Use>&)>& is_leaf);

  const std::map<ValueId, std::vector<Use>>& uses() const { return uses_; }

 private:
  const Graph& graph_;
  ExprPool& pool_;
  std::map<ValueId, std::vector<Use>> uses_;
};

/// For each entry of `index`, which of `variables` it is; none for any other expression.
std::vector<std::optional<int>> plain_axes(const Index& index, const std::vector<Expr>& variables);

}  // namespace meshfuse
