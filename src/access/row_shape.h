#pragma once

#include "ir/graph.h"

// What all ranks know of the rows that a node reduces.
namespace meshfuse {

/// Along each dimension, the most that any rank holds.
LocalShape largest_share(const Node& node);

/// The dimension along which a value's neighbours in memory lie, by its layout, if it has several.
std::optional<int> innermost_dim(const Node& node);

struct RowShape {
  /// In the largest share.
  int64_t rows, length;
  /// How many rows lie side by side.
  int64_t abreast;

  /// Whether a row's own elements are neighbours in memory, and not those of different rows.
  bool runs_along_rows() const { return abreast == 1; }
};

RowShape row_shape(const Node& node, const Graph& graph);

}  // namespace meshfuse
