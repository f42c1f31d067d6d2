#pragma once

#include <functional>

#include "meshfuse/tensor.h"

// A rank's share of a tensor, as the host describes, walks and checks it.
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

/// Elements that are consecutive in the row-major global tensor.
struct Run {
  int64_t position, count;
  /// Where they lie locally, in elements.
  int64_t offset, stride;
};

/// Visits local elements [begin, end), counted in row-major order.
void for_each_run(const LocalBox& box, const Shape& shape, const std::vector<int64_t>& strides,
                  int64_t begin, int64_t end, const std::function<void(const Run&)>& visit);

/// Throws unless the tensor holds the share `expected`, at a pointer that its type can have.
void check_share(const Tensor& tensor, const LocalBox& expected);
/// The share that the tensor's layout gives this rank, once the tensor is checked against it.
LocalBox checked_share(const Tensor& tensor);

/// Whether two indices might name the same memory.
bool may_overlap(const Tensor& tensor);

/// Throws unless the tensor has at least these cells on both sides, apart from each other.
void check_halo(const Tensor& tensor, const Shape& widths);

/// Where a tensor of another form starts in the memory of `tensor`, and the bytes from there on.
/// Throws if it does not fit. The program takes `tensor` to be `declared`.
std::pair<std::byte*, int64_t> memory_for(const TensorForm& form, const Tensor& tensor,
                                          const TensorForm& declared);

/// True for exactly one of the ranks that hold each share.
bool is_first_replica(const Layout& layout, int rank);

// For tensors whose layouts are partial.

/// Sets a tensor from runs of its global value, of which every addend but the first holds zeros.
void write_value(const Tensor& tensor, const Tensor::RunHandler& produce);

/// The same memory as a tensor that is not partial, with the addends along a new first dimension.
Tensor stacked_addends(const Tensor& tensor);

/// The sum along that dimension, rounded once.
Array sum_of_addends(const Array& stacked);

/// The tensor itself, or if it is partial its value, by way of host memory. Collective.
Tensor without_addends(const Tensor& tensor);

}  // namespace meshfuse
