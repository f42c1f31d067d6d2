#pragma once

#include <functional>

#include "meshfuse/tensor.h"

// A rank's share of a tensor, as the host walks and checks it.
namespace meshfuse {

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

}  // namespace meshfuse
