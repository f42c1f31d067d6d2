#pragma once

#include "ir/ops/strided_loops.h"

// The reference evaluator's loop for ops that work along some dimensions.
namespace meshfuse {

/// The elements of an array that differ only along those dimensions, in row-major order.
struct Line {
  const Array& array;
  int64_t start;
  const std::vector<int64_t>& offsets;

  int64_t size() const { return std::ssize(offsets); }
  int64_t position(int64_t i) const { return start + offsets[i]; }
  Number number(int64_t i) const {
    return read_number(array.type(), element_at(array, position(i)));
  }
  double real(int64_t i) const { return std::get<double>(number(i)); }
};

/// Calls `visit(position, line)` for each row-major position along the other dimensions.
template <class Visit>
void for_each_line(const Array& array, const std::vector<int>& dims, Visit visit) {
  Shape along(array.shape().size(), 1);
  Shape across = array.shape();
  for (const int dim : dims) std::swap(along[dim], across[dim]);
  if (product(across) == 0) return;
  const std::vector<int64_t> strides = row_major_strides(array.shape());
  std::vector<int64_t> offsets(product(along));
  for_each_element(along, {strides},
                   [&](int64_t i, const std::vector<int64_t>& at) { offsets[i] = at[0]; });
  for_each_element(
      across, {strides},
      [&](int64_t position, const std::vector<int64_t>& at) {
        visit(position, Line{array, at[0], offsets});
      },
      ceil_div(kElementGrain, std::ssize(offsets) + 1));
}

}  // namespace meshfuse
