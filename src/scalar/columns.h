#pragma once

#include <span>

#include "scalar/number.h"

// `read_number` and `write_number` for elements that lie `pitch` bytes apart. T is one of Number's.
namespace meshfuse {

/// T must be that of the type's category.
template <class T>
void read_column(DType type, const std::byte* elements, int64_t pitch, std::span<T> numbers);

template <class T>
void write_column(DType type, std::span<T> numbers, std::byte* elements, int64_t pitch);

}  // namespace meshfuse
