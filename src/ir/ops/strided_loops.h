#pragma once

#include <cstring>
#include <vector>

#include "base/host.h"
#include "base/integer.h"
#include "meshfuse/array.h"
#include "scalar/number.h"

// The reference evaluator's loops. The compiler uses none of this.
namespace meshfuse {

inline std::vector<int64_t> row_major_strides(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;) strides[d - 1] = strides[d] * shape[d];
  return strides;
}

/// An operand's strides along the dimensions of a result that it broadcasts to.
inline std::vector<int64_t> broadcast_strides(const Array& operand, const Array& result) {
  std::vector<int64_t> strides = row_major_strides(operand.shape());
  for (size_t d = 0; d < strides.size(); ++d) strides[d] = operand.shape()[d] == 1 ? 0 : strides[d];
  strides.insert(strides.begin(), result.shape().size() - strides.size(), 0);
  return strides;
}

/// Calls `visit(position, offsets)` for each row-major position in `shape`, where `offsets[k]` is
/// the index weighted by `strides[k]`.
template <class Visit>
void for_each_element(const Shape& shape, const std::vector<std::vector<int64_t>>& strides,
                      Visit visit, int64_t grain = kElementGrain) {
  parallel_for(product(shape), grain, [&](int64_t begin, int64_t end) {
    std::vector<int64_t> index = unravel<int64_t>(begin, shape);
    std::vector<int64_t> offsets(strides.size());
    for (size_t k = 0; k < strides.size(); ++k) {
      offsets[k] = std::inner_product(index.begin(), index.end(), strides[k].begin(), int64_t{0});
    }
    for (int64_t position = begin; position < end; ++position) {
      visit(position, offsets);
      for (size_t d = shape.size(); d-- > 0;) {
        const int64_t step = index[d] + 1 < shape[d] ? 1 : -index[d];
        index[d] += step;
        for (size_t k = 0; k < strides.size(); ++k) offsets[k] += step * strides[k][d];
        if (step == 1) break;
      }
    }
  });
}

inline std::byte* element_at(const Array& array, int64_t position) {
  return array.data() + position * size_of(array.type());
}

/// Keeps the bits if the types are the same.
inline void convert_element(const Array& from, int64_t source, const Array& to, int64_t target) {
  if (from.type() == to.type()) {
    std::memcpy(element_at(to, target), element_at(from, source), size_of(to.type()));
  } else {
    write_number(to.type(), read_number(from.type(), element_at(from, source)),
                 element_at(to, target));
  }
}

}  // namespace meshfuse
