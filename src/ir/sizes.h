#pragma once

#include <vector>

#include "base/integer.h"
#include "meshfuse/size.h"

// Lists of sizes.
namespace meshfuse {

inline std::vector<Size> bind_all(std::vector<Size> list, const Sizes& sizes) {
  for (Size& size : list) size = size.bind(sizes);
  return list;
}

inline Shape values_of(const std::vector<Size>& list) { return mapped<Shape>(list, &Size::value); }

inline Size elements_of(const std::vector<Size>& shape) {
  Size elements = 1;
  for (const Size& size : shape) elements = elements * size;
  return elements;
}

inline Int to_int(const Size& size) { return {size.value(), size.is_run_time()}; }

template <class T>
std::vector<Size> to_sizes(const std::vector<T>& numbers) {
  return {numbers.begin(), numbers.end()};
}

}  // namespace meshfuse
