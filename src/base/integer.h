#pragma once

#include <bit>
#include <cstdint>

#include "base/check.h"
#include "base/lists.h"

namespace meshfuse {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  MF_USER_CHECK(!__builtin_add_overflow(a, b, &sum), "{} + {} overflows 64 bits", a, b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  MF_USER_CHECK(!__builtin_mul_overflow(a, b, &result), "{} * {} overflows 64 bits", a, b);
  return result;
}

inline int64_t floor_div(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
inline int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }
inline int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }
inline int64_t round_up(int64_t a, int64_t multiple) {
  return checked_mul(ceil_div(a, multiple), multiple);
}

inline int64_t product(const std::vector<int64_t>& factors) {
  return std::ranges::fold_left(factors, int64_t{1}, checked_mul);
}

/// Steps `index` to the next row-major position within `extents`. False after the last.
template <class T>
bool advance(std::vector<T>& index, const std::vector<T>& extents) {
  for (size_t d = index.size(); d-- > 0;) {
    if (++index[d] < extents[d]) return true;
    index[d] = 0;
  }
  return false;
}

/// The index at a row-major position within `extents`.
template <class T>
std::vector<T> unravel(T position, const std::vector<T>& extents) {
  std::vector<T> index(extents.size());
  for (size_t d = index.size(); d-- > 0;) {
    index[d] = position % extents[d];
    position /= extents[d];
  }
  return index;
}

/// A number that planning knows. If it came from a named size, a rank or a pointer it is marked
/// `run_time`: proofs use its value all the same, but a kernel takes it as an argument.
struct Int {
  int64_t value = 0;
  bool run_time = false;

  Int(int64_t number = 0, bool is_run_time = false)
      : value(number), run_time(is_run_time && number != 0) {}

  bool operator==(const Int&) const = default;
};

inline Int operator+(Int a, Int b) {
  return {checked_add(a.value, b.value), a.run_time || b.run_time};
}
inline Int operator*(Int a, Int b) {
  return {checked_mul(a.value, b.value), a.run_time || b.run_time};
}
inline Int operator-(Int a, Int b) { return a + b * -1; }
inline Int floor_div(Int a, Int b) {
  return {floor_div(a.value, b.value), a.run_time || b.run_time};
}
inline Int floor_mod(Int a, Int b) {
  return {floor_mod(a.value, b.value), a.run_time || b.run_time};
}

/// The least that is at least `count`.
inline int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
}

}  // namespace meshfuse
