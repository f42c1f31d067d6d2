#pragma once

#include <string>
#include <vector>

#include "scalar/number.h"

// Types, constants and conversions in CUDA source.
namespace meshfuse {

std::string_view cuda_type(DType type);
/// The type that one instruction moves `bytes` as.
std::string_view vector_type(int bytes);

/// An element of 4 bytes or more from its 32-bit words, and back.
std::string from_words(DType type, const std::string* words);
void append_words(DType type, const std::string& value, std::vector<std::string>& words);

std::string spell_constant(DType type, const Number& number);
std::string spell_cast(DType from, DType to, const std::string& value);

}  // namespace meshfuse
