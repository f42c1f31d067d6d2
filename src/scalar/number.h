#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>

#include "base/dtype_traits.h"

namespace meshfuse {

using Complex = std::complex<double>;

/// An element of any type, held exactly in the widest type of its category. A bool is 0 or 1.
using Number = std::variant<int64_t, double, Complex>;

Number read_number(DType type, const std::byte* element);

/// Converts as `cast` does:
/// - to an integer: toward zero, held within the range of i64 (NaN gives 0), then wrapped;
/// - to a float narrower than f32: through f32, to nearest even. Overflow gives infinity, or NaN
///   in f8e4m3, which has none;
/// - from complex: the real part, except that bool looks at both.
void write_number(DType type, const Number& number, std::byte* element);

/// `number` as it is after being stored in `type`.
Number round_to(DType type, const Number& number);

/// What changes nothing when it is added: -0, which keeps the sign of any zero.
inline constexpr Complex kNoAddend = {-0.0, -0.0};

Complex as_complex(const Number& number);

/// Text that reads back as the same number.
std::string to_string(const Number& number);

}  // namespace meshfuse
