#pragma once

#include <functional>

#include "meshfuse/fusion.h"

namespace meshfuse {

/// One rank's part in a custom call.
struct CustomCall {
  struct Share {
    /// Points at local index zero.
    void* data = nullptr;
    DType type = DType::F32;
    Shape shape;
    LocalShape sizes;
    /// In elements.
    std::vector<int64_t> strides;
    /// The global index of local index zero.
    std::vector<int64_t> offsets;
    /// Cells on both sides. Only an operand that comes of update_halo has any.
    std::vector<int64_t> halo;
  };

  std::vector<Share> operands;
  Share result;
  /// Aligned to 256 bytes, and unset.
  void* workspace = nullptr;
  /// The CUstream to put all work in; null on the host.
  void* stream = nullptr;
};

/// A function of the user's, as one step of a plan.
struct CustomOp {
  struct Signature {
    DType type;
    std::vector<Size> shape;
  };

  std::string name;
  /// As in einsum, such as "ij_,j->i_". Dimensions with one letter have one size, and are sharded
  /// alike. Those marked `_` are whole on every rank. Where a letter that the result lacks is
  /// sharded, the ranks' results are added.
  std::string sharding;
  /// The result's type and shape. By default it has the first operand's type and its letters'
  /// sizes, and its nth `_` is as long as the first operand's. Sizes may be names, or numbers.
  std::function<Signature(const std::vector<Signature>& operands)> result{};
  /// Called when planning, with no pointers.
  std::function<int64_t(const CustomCall&)> workspace_bytes{};
  /// Each must write the whole result, and no operand. The reference evaluator calls `on_host` with
  /// whole tensors.
  std::function<void(const CustomCall&)> on_gpu{}, on_host{};
  /// Whether they take any strides. Otherwise every share with no halo is dense and row-major.
  bool takes_strides = false;
};

Value custom_call(const CustomOp& op, const std::vector<Value>& operands);

}  // namespace meshfuse
