#include "scalar/number.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "base/check.h"
#include "scalar/columns.h"

namespace meshfuse {
namespace {

template <class T>
T load(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class T>
void store(std::byte* element, T value) {
  std::memcpy(element, &value, sizeof value);
}

// The bit layout of a float narrower than f32.
struct NarrowFloat {
  explicit NarrowFloat(DType type)
      : fraction(traits(type).fraction_bits),
        sign(1U << (traits(type).size * 8 - 1)),
        bias(static_cast<int>(sign >> (fraction + 1)) - 1),
        nan(sign - 1),
        overflow(type == DType::F8E4M3 ? nan : nan >> fraction << fraction) {}

  double decode(uint32_t bits) const {
    const uint32_t magnitude = bits & nan;
    const int exponent = static_cast<int>(magnitude >> fraction);
    const uint32_t digits =
        (magnitude & ((1U << fraction) - 1)) | (exponent > 0 ? 1U << fraction : 0);
    double value = std::ldexp(digits, std::max(exponent, 1) - bias - fraction);
    if (magnitude >= overflow) {
      value = magnitude == overflow && overflow != nan ? INFINITY : NAN;
    }
    return (bits & sign) != 0 ? -value : value;
  }

  uint32_t encode(float value) const {
    if (std::isnan(value)) return nan;
    const uint32_t sign_bit = std::signbit(value) ? sign : 0;
    // A normal number keeps its bits but for the bias, and is rounded by a carry.
    if (const auto bits = std::bit_cast<uint32_t>(std::abs(value)); bits >= (128U - bias) << 23) {
      const int dropped = 23 - fraction;
      const uint32_t rounded =
          (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
      return sign_bit | std::min(rounded - ((127U - bias) << fraction), overflow);
    }
    const double steps = std::ldexp(static_cast<double>(std::abs(value)), fraction + bias - 1);
    return sign_bit | static_cast<uint32_t>(std::nearbyint(steps));
  }

  int fraction;
  uint32_t sign;
  int bias;
  uint32_t nan;
  uint32_t overflow;
};

int64_t as_integer(const Number& number) {
  if (const auto* integer = std::get_if<int64_t>(&number)) return *integer;
  const double real = as_complex(number).real();
  if (std::isnan(real)) return 0;
  if (real >= 0x1p63) return std::numeric_limits<int64_t>::max();
  if (real <= -0x1p63) return std::numeric_limits<int64_t>::min();
  return static_cast<int64_t>(real);
}

// An integer goes straight to float: by way of double it could round twice.
float as_float(const Number& number) {
  if (const auto* integer = std::get_if<int64_t>(&number)) return static_cast<float>(*integer);
  return static_cast<float>(as_complex(number).real());
}

// Calls `action` with the type as a constant, so that a loop in it chooses nothing.
template <class Action, size_t... kPositions>
void with_type(DType type, Action action, std::index_sequence<kPositions...> /*all*/) {
  ((type == kDTypes[kPositions].type
        ? action(std::integral_constant<DType, kDTypes[kPositions].type>())
        : void()),
   ...);
}

constexpr auto kAllTypes = std::make_index_sequence<std::size(kDTypes)>();

}  // namespace

Complex as_complex(const Number& number) {
  if (const auto* integer = std::get_if<int64_t>(&number)) return static_cast<double>(*integer);
  if (const auto* real = std::get_if<double>(&number)) return *real;
  return std::get<Complex>(number);
}

Number read_number(DType type, const std::byte* element) {
  switch (type) {
    case DType::Bool: return int64_t{load<uint8_t>(element) != 0};
    case DType::I8: return int64_t{load<int8_t>(element)};
    case DType::U8: return int64_t{load<uint8_t>(element)};
    case DType::I16: return int64_t{load<int16_t>(element)};
    case DType::I32: return int64_t{load<int32_t>(element)};
    case DType::I64: return load<int64_t>(element);
    case DType::F8E4M3:
    case DType::F8E5M2: return NarrowFloat(type).decode(load<uint8_t>(element));
    case DType::F16: return NarrowFloat(type).decode(load<uint16_t>(element));
    case DType::BF16: return double{std::bit_cast<float>(uint32_t{load<uint16_t>(element)} << 16)};
    case DType::F32: return double{load<float>(element)};
    case DType::F64: return load<double>(element);
    case DType::C64: return Complex(load<float>(element), load<float>(element + 4));
    case DType::C128: break;
  }
  return Complex(load<double>(element), load<double>(element + 8));
}

void write_number(DType type, const Number& number, std::byte* element) {
  switch (type) {
    case DType::Bool: return store<uint8_t>(element, as_complex(number) != 0.0 ? 1 : 0);
    case DType::I8:
    case DType::U8: return store(element, static_cast<uint8_t>(as_integer(number)));
    case DType::I16: return store(element, static_cast<uint16_t>(as_integer(number)));
    case DType::I32: return store(element, static_cast<uint32_t>(as_integer(number)));
    case DType::I64: return store(element, as_integer(number));
    case DType::F8E4M3:
    case DType::F8E5M2: return store<uint8_t>(element, NarrowFloat(type).encode(as_float(number)));
    case DType::F16:
    case DType::BF16: return store<uint16_t>(element, NarrowFloat(type).encode(as_float(number)));
    case DType::F32: return store(element, as_float(number));
    case DType::F64: return store(element, as_complex(number).real());
    case DType::C64:
      store(element, as_float(number));
      return store(element + 4, static_cast<float>(as_complex(number).imag()));
    case DType::C128: return store(element, as_complex(number));
  }
}

template <class T>
[[gnu::flatten]] void read_column(DType type, const std::byte* elements, int64_t pitch,
                                  std::span<T> numbers) {
  const auto read = [&](auto known) {
    for (int64_t i = 0; i < std::ssize(numbers); ++i)
      numbers[i] = std::get<T>(read_number(known, elements + i * pitch));
  };
  with_type(type, read, kAllTypes);
}

template <class T>
[[gnu::flatten]] void write_column(DType type, std::span<T> numbers, std::byte* elements,
                                   int64_t pitch) {
  const auto write = [&](auto known) {
    for (int64_t i = 0; i < std::ssize(numbers); ++i)
      write_number(known, numbers[i], elements + i * pitch);
  };
  with_type(type, write, kAllTypes);
}

template void read_column(DType, const std::byte*, int64_t, std::span<int64_t>);
template void read_column(DType, const std::byte*, int64_t, std::span<double>);
template void read_column(DType, const std::byte*, int64_t, std::span<Complex>);
template void write_column(DType, std::span<int64_t>, std::byte*, int64_t);
template void write_column(DType, std::span<double>, std::byte*, int64_t);
template void write_column(DType, std::span<Complex>, std::byte*, int64_t);

Number round_to(DType type, const Number& number) {
  std::byte element[sizeof(Complex)];
  write_number(type, number, element);
  return read_number(type, element);
}

std::string to_string(const Number& number) {
  if (const auto* integer = std::get_if<int64_t>(&number)) return std::to_string(*integer);
  if (const auto* value = std::get_if<Complex>(&number)) {
    return formatted("complex({}, {})", to_string(value->real()), to_string(value->imag()));
  }
  // The shortest digits, but 10000.0 rather than 1e+04.
  const double value = std::get<double>(number);
  const bool is_plain = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  const auto form = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  char digits[32];
  const std::string text(digits, std::to_chars(digits, std::end(digits), value, form).ptr);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

}  // namespace meshfuse
