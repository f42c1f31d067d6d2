#pragma once

#include <vector>

#include "base/host.h"
#include "base/integer.h"
#include "meshfuse/array.h"

// The reference evaluator's loops. The compiler uses none of this.
namespace meshfuse {

inline std::vector<int64_t> row_major_strides(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;) strides[d - 1] = strides[d] * shape[d];
  return strides;
}

/// Calls `visit(position, offsets)` for each row-major position in `shape`, where `offsets[k]` is
/// the index weighted by `strides[k]`.
template <class Visit>
void for_each_element(const Shape& shape, const std::vector<std::vector<int64_t>>& strides,
                      Visit visit) {
  parallel_for(product(shape), kElementGrain, [&](int64_t begin, int64_t end) {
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

}  // namespace meshfuse
