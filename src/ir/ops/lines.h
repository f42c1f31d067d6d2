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

/// Combines `term(i)` for i from `begin` up to `end`, which are not equal, by halves: f64 results
/// have no wider type to be checked in, so the error must not grow with the count.
template <class Term, class Combine>
auto fold(int64_t begin, int64_t end, const Term& term,
          const Combine& combine) -> decltype(term(0)) {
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
