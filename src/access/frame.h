#pragma once

#include <optional>
#include <vector>

#include "access/ownership.h"
#include "index/division.h"
#include "ir/ops/op.h"

namespace meshfuse {

/// An expression for each dimension of a value.
using Index = std::vector<Expr>;

/// A graph's values as one rank indexes them, or with no rank as whole tensors. A value with no
/// mesh is always indexed as a whole.
class Frame {
 public:
  Frame(const Graph& graph, std::optional<int> rank)
      : graph_(graph), rank_(rank), extents_(graph.size()) {}

  const Graph& graph() const { return graph_; }
  /// Zeros on a rank outside the value's mesh.
  const Extents& extents(ValueId value) const;
  int64_t elements(ValueId value) const;

  /// A halo update is indexed from the first cell that it fills. This is how its share is stored.
  Allocation allocation(ValueId value, const Layout& storage) const;
  /// Elements from index zero to the share's.
  int64_t lead(ValueId value, const std::vector<Int>& strides) const;
  /// Whether this rank comes first along the axes over which the value is partial.
  bool is_first_addend(ValueId value) const;
  /// Whether an Addend op gives this rank zeros.
  bool holds_zeros(ValueId value) const;
  Index global_index(ValueId value, Index index) const;
  /// The reverse along one dimension, where `conditions` get what it takes for this rank to hold
  /// the index. None if it never does.
  std::optional<Expr> local_index(ValueId value, int dim, Expr global,
                                  Conditions& conditions) const;
  /// A resize op's stretches that are not empty here, in this frame's indices.
  std::vector<Stretch<Int>> stretches(ValueId value, const Resizing& resizing) const;

 private:
  std::optional<std::vector<int>> place(ValueId value) const;
  bool is_outside(ValueId value) const;
  std::optional<IndexMap> owned(ValueId value, int dim) const;

  const Graph& graph_;
  std::optional<int> rank_;
  mutable std::vector<std::optional<Extents>> extents_;
};

}  // namespace meshfuse
