#pragma once

#include <utility>

#include "meshfuse/dtype.h"

namespace meshfuse {

/// In order of promotion.
enum class Category { Boolean, Integer, Real, Complex };

struct DTypeTraits {
  DType type;
  std::string_view name;
  std::string_view pytorch_name;
  std::string_view safetensors_name;
  int size;
  Category category;
  /// Stored fraction bits of a floating-point type, or of each part of a complex one.
  int fraction_bits;
};

inline constexpr DTypeTraits kDTypes[] = {
    {DType::Bool, "bool", "bool", "BOOL", 1, Category::Boolean, 0},
    {DType::I8, "i8", "int8", "I8", 1, Category::Integer, 0},
    {DType::U8, "u8", "uint8", "U8", 1, Category::Integer, 0},
    {DType::I16, "i16", "int16", "I16", 2, Category::Integer, 0},
    {DType::I32, "i32", "int32", "I32", 4, Category::Integer, 0},
    {DType::I64, "i64", "int64", "I64", 8, Category::Integer, 0},
    {DType::F8E4M3, "f8e4m3", "float8_e4m3fn", "F8_E4M3", 1, Category::Real, 3},
    {DType::F8E5M2, "f8e5m2", "float8_e5m2", "F8_E5M2", 1, Category::Real, 2},
    {DType::F16, "f16", "float16", "F16", 2, Category::Real, 10},
    {DType::BF16, "bf16", "bfloat16", "BF16", 2, Category::Real, 7},
    {DType::F32, "f32", "float32", "F32", 4, Category::Real, 23},
    {DType::F64, "f64", "float64", "F64", 8, Category::Real, 52},
    {DType::C64, "c64", "complex64", "C64", 8, Category::Complex, 23},
    {DType::C128, "c128", "complex128", "C128", 16, Category::Complex, 52},
};

inline const DTypeTraits& traits(DType type) { return kDTypes[std::to_underlying(type)]; }
inline Category category_of(DType type) { return traits(type).category; }
inline bool is_floating(DType type) { return category_of(type) >= Category::Real; }

}  // namespace meshfuse
