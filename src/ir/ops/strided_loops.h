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

using Offsets = std::vector<int64_t>;

/// Calls `visit(position, offsets)` for each row-major position in `shape`, where `offsets[k]` is
/// the index weighted by `strides[k]`.
template <class Visit>
void for_each_element(const Shape& shape, const std::vector<std::vector<int64_t>>& strides,
                      Visit visit, int64_t grain = kElementGrain) {
  parallel_for(product(shape), grain, [&](int64_t begin, int64_t end) {
    std::vector<int64_t> index = unravel<int64_t>(begin, shape);
    Offsets offsets(strides.size());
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

/// The elements of an array that differ only along some dimensions, in row-major order.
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

/// Combines `term(i)` for i from `begin` up to `end`, which are not equal, by halves: f64 results
/// have no wider type to be checked in, so the error must not grow with the count.
template <class Term, class Combine>
auto fold(int64_t begin, int64_t end, const Term& term, const Combine& combine)
    -> decltype(term(0)) {
  if (end - begin == 1) return term(begin);
  const int64_t middle = begin + (end - begin) / 2;
  return combine(fold(begin, middle, term, combine), fold(middle, end, term, combine));
}

/// The sum of `term(element)` over a line of reals.
template <class Term>
double sum_over(const Line& line, const Term& term) {
  if (line.size() == 0) return 0;
  return fold(0, line.size(), [&](int64_t i) { return term(line.real(i)); }, std::plus());
}

/// Calls `visit(position, line)` for each row-major position along the other dimensions.
template <class Visit>
void for_each_line(const Array& array, const std::vector<int>& dims, Visit visit) {
  Shape along(array.shape().size(), 1);
  Shape across = array.shape();
  for (const int dim : dims) std::swap(along[dim], across[dim]);
  if (product(across) == 0) return;
  const std::vector<int64_t> strides = row_major_strides(array.shape());
  std::vector<int64_t> offsets(product(along));
  for_each_element(along, {strides}, [&](int64_t i, const Offsets& at) { offsets[i] = at[0]; });
  for_each_element(
      across, {strides},
      [&](int64_t position, const Offsets& at) { visit(position, Line{array, at[0], offsets}); },
      ceil_div(kElementGrain, std::ssize(offsets) + 1));
}

}  // namespace meshfuse
