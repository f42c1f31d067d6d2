#include "scalar/scalar_ops.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/integer.h"

namespace meshfuse {
namespace {

// Integer arithmetic wraps, and is done unsigned so that it may.
uint64_t bits(int64_t a) { return static_cast<uint64_t>(a); }

uint64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  for (uint64_t factor = bits(base), rest = bits(exponent); rest != 0;
       rest /= 2, factor *= factor) {
    if (rest % 2 != 0) result *= factor;
  }
  return result;
}

// With 0 above -0, a maximum does not depend on the order of its operands.
bool is_above(double a, double b) { return a > b || (a == b && std::signbit(b)); }

// The zeros are equal, and NaN is highest.
int32_t ordinal(double a) {
  const auto word = std::bit_cast<int32_t>(static_cast<float>(a) + 0.0F);
  return std::isnan(a) ? INT32_MAX : word < 0 ? word ^ INT32_MAX : word;
}

double real_mod(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

double real_floordiv(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  const double whole = std::rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return whole == 0 ? std::copysign(0.0, a / b) : whole;
}

// A form: the host's expression of `a` and `b`, and CUDA's spelling.
#define FORM(host, cuda) \
  {[]<class T>([[maybe_unused]] T a, [[maybe_unused]] T b) -> T { return T(host); }, cuda}

using enum TypeRule;
using enum Linearity;

// clang-format off
constexpr ScalarOp kOps[] = {
  // name, arity, rule, the forms for integers, reals and complex numbers, gradient, linearity
  {"add", 2, Same, FORM(bits(a) + bits(b), "($U)$0 + ($U)$1"), FORM(a + b, "$0 + $1"),
                   FORM(a + b, "$T{$0.re + $1.re, $0.im + $1.im}"), "g, g", InAll},
  {"sub", 2, Same, FORM(bits(a) - bits(b), "($U)$0 - ($U)$1"), FORM(a - b, "$0 - $1"),
                   FORM(a - b, "$T{$0.re - $1.re, $0.im - $1.im}"), "g, -g", InAll},
  {"mul", 2, Same, FORM(bits(a) * bits(b), "($U)$0 * ($U)$1"), FORM(a * b, "$0 * $1"),
                   FORM(a * b, "complex_mul($0, $1)"), "g * b, g * a", InEach},
  {"div", 2, Floating, {}, FORM(a / b, "$0 / $1"), FORM(a / b, "complex_div($0, $1)"),
     "g / b, -g * y / b", InFirst},
  {"neg", 1, Same, FORM(0 - bits(a), "0 - ($U)$0"), FORM(-a, "-$0"), FORM(-a, "$T{-$0.re, -$0.im}"),
     "-g", InAll},
  {"abs", 1, RealPart, FORM(a < 0 ? 0 - bits(a) : a, "$0 < 0 ? 0 - ($U)$0 : ($U)$0"),
                       FORM(std::abs(a), "fabs($0)"), FORM(std::abs(a), "$T{hypot($0.re, $0.im), 0}"),
     "where(eq(a, 0), 0, g * conj(a) / where(eq(a, 0), 1, y))"},
  {"exp", 1, Floating, {}, FORM(std::exp(a), "exp($0)"),
                       FORM(std::exp(a), "$T{exp($0.re) * cos($0.im), exp($0.re) * sin($0.im)}"),
     "g * y"},
  // Softmax's own: three instructions in f32, where results below 2^-126 become zero.
  {"<fast exp>", 1, Floating, {}, FORM(std::exp(a), "fast_exp($0)"), {}},
  {"log", 1, Floating, {}, FORM(std::log(a), "log($0)"),
                       FORM(std::log(a), "$T{log(hypot($0.re, $0.im)), atan2($0.im, $0.re)}"),
     "g / a"},
  {"sqrt", 1, Floating, {}, FORM(std::sqrt(a), "sqrt($0)"), {}, "0.5 * g / y"},
  {"rsqrt", 1, Floating, {}, FORM(1 / std::sqrt(a), "rsqrt($0)"), {}, "-0.5 * g * y * y * y"},
  {"sin", 1, Floating, {}, FORM(std::sin(a), "sin($0)"), {}, "g * cos(a)"},
  {"cos", 1, Floating, {}, FORM(std::cos(a), "cos($0)"), {}, "-g * sin(a)"},
  {"tanh", 1, Floating, {}, FORM(std::tanh(a), "tanh($0)"), {}, "g * (1 - y * y)"},
  {"erf", 1, Floating, {}, FORM(std::erf(a), "erf($0)"), {}, "g * 1.1283791670955126 * exp(-a * a)"},
  {"sigmoid", 1, Floating, {}, FORM(1 / (1 + std::exp(-a)), "sigmoid($0)"), {}, "g * y * (1 - y)"},
  {"pow", 2, Same, FORM(integer_power(a, b), "integer_power<$U>($0, $1)"),
                   FORM(std::pow(a, b), "pow($0, $1)"), {},
     "where(eq(b, 0), 0, g * b * a ** (b - 1)), "
     "where(eq(a, 0), 0, g * y * log(a))"},
  // An integer divided by zero gives zero, as in NumPy.
  {"floordiv", 2, Same, FORM(b == 0 ? 0 : b == -1 ? 0 - bits(a) : floor_div(a, b),
                             "$1 == 0 ? 0 : $1 == -1 ? 0 - ($U)$0 : $0 / $1 - ($0 % $1 != 0 && ($0 ^ $1) < 0)"),
                        FORM(real_floordiv(a, b), "real_floordiv($0, $1)"), {}},
  {"mod", 2, Same, FORM(b == 0 || b == -1 ? 0 : a % b + (a % b != 0 && (a ^ b) < 0 ? b : 0),
                        "$1 == 0 || $1 == -1 ? 0 : $0 % $1 + ($0 % $1 != 0 && ($0 ^ $1) < 0 ? $1 : 0)"),
                   FORM(real_mod(a, b), "real_mod($0, $1)"), {}, "g, -g * floordiv(a, b)"},
  {"maximum", 2, Same, FORM(a > b ? a : b, "pick<$T>($0 > $1, $0, $1)"),
                       FORM(is_above(a, b) || std::isnan(a) ? a : b, "maximum($0, $1)"), {},
     "where(eq(a, b), 0.5 * g, where(lt(a, b), 0, g)), "
     "where(eq(a, b), 0.5 * g, where(lt(b, a), 0, g))"},
  {"minimum", 2, Same, FORM(a < b ? a : b, "pick<$T>($0 < $1, $0, $1)"),
                       FORM(is_above(b, a) || std::isnan(a) ? a : b, "minimum($0, $1)"), {},
     "where(eq(a, b), 0.5 * g, where(gt(a, b), 0, g)), "
     "where(eq(a, b), 0.5 * g, where(gt(b, a), 0, g))"},
  {"lt", 2, Comparison, FORM(a < b, "$0 < $1"), FORM(a < b, "$0 < $1"), {}},
  {"le", 2, Comparison, FORM(a <= b, "$0 <= $1"), FORM(a <= b, "$0 <= $1"), {}},
  {"gt", 2, Comparison, FORM(a > b, "$0 > $1"), FORM(a > b, "$0 > $1"), {}},
  {"ge", 2, Comparison, FORM(a >= b, "$0 >= $1"), FORM(a >= b, "$0 >= $1"), {}},
  {"eq", 2, Comparison, FORM(a == b, "$0 == $1"), FORM(a == b, "$0 == $1"),
                        FORM(a == b, "$T{(float)($0.re == $1.re && $0.im == $1.im), 0}")},
  {"ne", 2, Comparison, FORM(a != b, "$0 != $1"), FORM(a != b, "$0 != $1"),
                        FORM(a != b, "$T{(float)($0.re != $1.re || $0.im != $1.im), 0}")},
  {"bitwise_and", 2, Same, FORM(a & b, "$0 & $1"), {}, {}},
  {"bitwise_or", 2, Same, FORM(a | b, "$0 | $1"), {}, {}},
  // Argmax's own: an integer that rises with an f32, and one with that in the high bits and the
  // element's place in the low ones.
  {"<ordinal>", 1, Ordinal, {}, FORM(ordinal(a), "ordinal($0)"), {}},
  {"<key>", 2, Same, FORM(a | b, "$0 | $1"), {}, {}},
  {"bitwise_xor", 2, Same, FORM(a ^ b, "$0 ^ $1"), {}, {}},
  {"bitwise_not", 1, Same, FORM(~a, "~$0"), {}, {}},
  // A negative count, or one past the width, shifts every bit out.
  {"left_shift", 2, Same, FORM(bits(b) < 64 ? bits(a) << b : 0,
                               "($U)$1 < sizeof($T) * 8 ? ($U)$0 << $1 : 0"), {}, {}},
  {"right_shift", 2, Same, FORM(a >> (bits(b) < 64 ? b : 63),
                                "$0 >> (($U)$1 < sizeof($T) * 8 ? $1 : sizeof($T) * 8 - 1)"), {}, {}},
  {"logical_and", 2, Logical, FORM(a & b, "$0 & $1"), {}, {}},
  {"logical_or", 2, Logical, FORM(a | b, "$0 | $1"), {}, {}},
  {"logical_xor", 2, Logical, FORM(a ^ b, "$0 ^ $1"), {}, {}},
  {"logical_not", 1, Logical, FORM(a ^ 1, "$0 ^ 1"), {}, {}},
  {"complex", 2, MakeComplex, {}, {}, FORM(Complex(a.real(), b.real()), "$T{$0.re, $1.re}"),
     "real(g), -imag(g)"},
  {"real", 1, RealPart, FORM(a, "$0"), FORM(a, "$0"), FORM(a, "$0"), "g", InAll},
  {"imag", 1, RealPart, FORM(0, "0"), FORM(0, "0"), FORM(a.imag(), "$T{$0.im, 0}"), "complex(0, -g)", InAll},
  {"conj", 1, Same, FORM(a, "$0"), FORM(a, "$0"), FORM(std::conj(a), "$T{$0.re, -$0.im}"), "conj(g)", InAll},
};
// clang-format on

#undef FORM

}  // namespace

std::string_view ScalarOp::cuda(DType type) const {
  if (category_of(type) == Category::Complex) return complex.cuda;
  return category_of(type) == Category::Real ? real.cuda : integer.cuda;
}

Number ScalarOp::evaluate(const Number& a, const Number& b) const {
  if (const auto* x = std::get_if<int64_t>(&a)) return integer.evaluate(*x, std::get<int64_t>(b));
  if (const auto* x = std::get_if<double>(&a)) return real.evaluate(*x, std::get<double>(b));
  return complex.evaluate(std::get<Complex>(a), std::get<Complex>(b));
}

ScalarTypes types_of(const ScalarOp& op, DType common) {
  if (op.rule == Floating && !is_floating(common)) common = DType::F32;
  if (op.rule == Logical) common = DType::Bool;
  if (op.rule == MakeComplex) {
    MF_USER_CHECK(category_of(common) != Category::Complex, "the parts must be real, not {}",
                  name_of(common));
    common = common == DType::F64 ? DType::C128 : DType::C64;
  }
  MF_USER_CHECK(!op.cuda(common).empty(), "not defined for {}", name_of(common));
  MF_USER_CHECK(common != DType::Bool || (op.name != "sub" && op.name != "neg"),
                "not defined for bool; use logical_xor or logical_not");
  if (op.rule == Comparison) return {common, DType::Bool};
  if (op.rule == Ordinal) return {common, DType::I32};
  if (op.rule == RealPart && category_of(common) == Category::Complex) {
    return {common, common == DType::C64 ? DType::F32 : DType::F64};
  }
  return {common, common};
}

std::span<const ScalarOp> scalar_ops() { return kOps; }

const ScalarOp& find_scalar_op(std::string_view name) {
  const auto* found = std::find_if(std::begin(kOps), std::end(kOps),
                                   [&](const ScalarOp& op) { return op.name == name; });
  MF_ASSERT(found != std::end(kOps));
  return *found;
}

}  // namespace meshfuse
