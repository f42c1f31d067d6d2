#include "device/cuda/spelling.h"

#include <array>

namespace meshfuse {
namespace {

bool is_narrow_float(DType type) { return is_floating(type) && size_of(type) < 4; }
DType part_type(DType complex) { return complex == DType::C64 ? DType::F32 : DType::F64; }

}  // namespace

std::string_view cuda_type(DType type) { return type == DType::Bool ? "u8" : name_of(type); }

std::string_view vector_type(int bytes) {
  return bytes == 1   ? "u8"
         : bytes == 2 ? "u16"
         : bytes == 4 ? "u32"
         : bytes == 8 ? "uint2"
                      : "uint4";
}

std::string from_words(DType type, const std::string* words) {
  switch (type) {
    case DType::F32: return formatted("__uint_as_float({})", words[0]);
    case DType::I64: return formatted("(i64)((u64){} << 32 | {})", words[1], words[0]);
    case DType::F64: return formatted("__hiloint2double({}, {})", words[1], words[0]);
    case DType::C64:
    case DType::C128:
      return formatted("{}{{{}, {}}}", name_of(type), from_words(part_type(type), words),
                       from_words(part_type(type), words + size_of(type) / 8));
    default: return formatted("(i32){}", words[0]);
  }
}

void append_words(DType type, const std::string& value, std::vector<std::string>& words) {
  if (category_of(type) == Category::Complex) {
    append_words(part_type(type), value + ".re", words);
    append_words(part_type(type), value + ".im", words);
  } else if (size_of(type) == 8) {
    const std::string bits = type == DType::F64 ? "__double_as_longlong(" + value + ")" : value;
    words.insert(words.end(), {"(u32)" + bits, "(u32)(" + bits + " >> 32)"});
  } else {
    words.push_back((type == DType::F32 ? "__float_as_uint(" : "(u32)(") + value + ")");
  }
}

std::string spell_constant(DType type, const Number& number) {
  if (const auto* integer = std::get_if<int64_t>(&number);
      integer != nullptr && type == DType::I32) {
    return formatted("{}{}", *integer == INT32_MIN ? "(i32)" : "", *integer);
  }
  std::array<uint32_t, 4> bits{};
  write_number(type, number, reinterpret_cast<std::byte*>(bits.data()));
  if (size_of(type) < 4) return formatted("({}){}", cuda_type(type), bits[0]);
  std::array<std::string, 4> words;
  for (size_t i = 0; i < bits.size(); ++i) words.at(i) = formatted("{:#x}u", bits.at(i));
  return from_words(type, words.data());
}

std::string spell_cast(DType from, DType to, const std::string& value) {
  if (from == to) return value;
  if (category_of(from) == Category::Complex) {
    if (to == DType::Bool) return formatted("(u8)({0}.re != 0 || {0}.im != 0)", value);
    if (category_of(to) == Category::Complex) {
      return formatted("{0}{{({1}){2}.re, ({1}){2}.im}}", name_of(to), name_of(part_type(to)),
                       value);
    }
    return spell_cast(part_type(from), to, value + ".re");
  }
  if (from == DType::Bool) return spell_cast(DType::I32, to, formatted("(i32)({} != 0)", value));
  if (is_narrow_float(from))
    return spell_cast(DType::F32, to, formatted("{}_to_f32({})", name_of(from), value));
  if (is_narrow_float(to)) return formatted("f32_to_{}((f32){})", name_of(to), value);
  if (to == DType::Bool) return formatted("(u8)({} != 0)", value);
  if (category_of(to) == Category::Complex)
    return formatted("{}{{({}){}, 0}}", name_of(to), name_of(part_type(to)), value);
  if (is_floating(from) && !is_floating(to))
    return formatted("({})to_integer({})", name_of(to), value);
  return formatted("({}){}", name_of(to), value);
}

}  // namespace meshfuse
