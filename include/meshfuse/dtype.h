#pragma once

#include <optional>
#include <string_view>

namespace meshfuse {

enum class DType { Bool, I8, U8, I16, I32, I64, F8E4M3, F8E5M2, F16, BF16, F32, F64, C64, C128 };

/// Bytes in one element.
int size_of(DType type);

/// The spelling in programs, such as "bf16".
std::string_view name_of(DType type);

/// Reads a program's spelling ("f32") or PyTorch's ("float32").
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace meshfuse
