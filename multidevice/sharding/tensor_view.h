#pragma once

#include <functional>

#include "access/storage.h"
#include "ir/graph.h"

namespace meshfuse {

/// A value that is a stored tensor, or only rearranges the dimensions of one.
struct TensorView {
  ValueId tensor;
  std::vector<int> dims;

  /// The value, where that tensor lies in `piece`.
  Piece within(const Piece& piece) const;
  bool operator==(const TensorView&) const = default;
};

std::optional<TensorView> view_of(ValueId value, const Graph& graph,
                                  const std::function<bool(ValueId)>& is_tensor);

}  // namespace meshfuse
