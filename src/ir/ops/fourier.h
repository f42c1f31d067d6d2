#pragma once

#include "ir/graph.h"

namespace meshfuse {

/// What a Transform node computes. An inverse one is not divided by its length.
struct TransformNode {
  explicit TransformNode(const Node& node)
      : dim(static_cast<int>(node.integers[0][0].value())),
        length(node.integers[1][0]),
        is_inverse(node.integers[2][0].is(1)) {}

  int dim;
  /// Of the real side, if there is one.
  Size length;
  bool is_inverse;
};

}  // namespace meshfuse
