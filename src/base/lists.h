#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <ranges>
#include <vector>

// What the passes ask of their short lists. These are eager, and compile far faster than views.
namespace meshfuse {

using std::ranges::contains;

/// 0, 1, ..., count - 1
inline std::vector<int> sequence(size_t count) {
  std::vector<int> numbers(count);
  std::ranges::iota(numbers, 0);
  return numbers;
}

/// What `function` gives for each item, in a vector or else in a `List`.
template <class List = void, class Items, class Function>
auto mapped(const Items& items, Function function) {
  using Image = std::decay_t<std::invoke_result_t<Function, decltype(*std::begin(items))>>;
  std::conditional_t<std::is_void_v<List>, std::vector<Image>, List> images;
  images.reserve(std::size(items));
  for (const auto& item : items) images.push_back(std::invoke(function, item));
  return images;
}

template <class T, class Predicate>
std::vector<T> filtered(std::vector<T> list, Predicate stays) {
  std::erase_if(list, std::not_fn(stays));
  return list;
}

template <class T, class Position>
std::vector<T> picked(const std::vector<T>& list, const std::vector<Position>& positions) {
  return mapped(positions, [&](Position position) { return list[position]; });
}

/// The number of items if none is the one wanted.
template <class Items, class T, class Key = std::identity>
int position_of(const Items& items, const T& wanted, Key key = {}) {
  return static_cast<int>(std::ranges::find(items, wanted, key) - std::begin(items));
}

/// Appends an item unless it is there. Returns its position.
template <class T>
int add_once(std::vector<T>& list, const std::type_identity_t<T>& item) {
  const int position = position_of(list, item);
  if (position == std::ssize(list)) list.push_back(item);
  return position;
}

template <class Items, class Term>
int64_t sum_of(const Items& items, Term term) {
  int64_t sum = 0;
  for (const auto& item : items) sum += std::invoke(term, item);
  return sum;
}

/// For factors whose product is known to fit.
template <class Items, class Factor>
int64_t product_of(const Items& items, Factor factor) {
  int64_t product = 1;
  for (const auto& item : items) product *= std::invoke(factor, item);
  return product;
}

/// At least zero.
template <class Items, class Amount>
int64_t most_of(const Items& items, Amount amount) {
  int64_t most = 0;
  for (const auto& item : items) most = std::max<int64_t>(most, std::invoke(amount, item));
  return most;
}

}  // namespace meshfuse
