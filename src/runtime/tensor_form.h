#pragma once

#include "meshfuse/tensor.h"

namespace meshfuse {

/// Tensors with one form differ only in their memory, so a call checks a form once.
struct TensorForm {
  /// As the layout stores this rank's share.
  static std::shared_ptr<const TensorForm> of(const World& world, const TensorSpec& spec);

  TensorSpec spec;
  bool in_mesh;
  LocalShape sizes;
  std::vector<int64_t> strides;
  /// The bytes of its buffer, and those before local index zero.
  int64_t bytes = 0, lead_bytes = 0;

  bool operator==(const TensorForm&) const = default;
};

}  // namespace meshfuse
