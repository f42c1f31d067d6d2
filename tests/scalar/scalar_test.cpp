#include <cmath>

#include "scalar/number.h"
#include "support/programs.h"

namespace meshfuse {
namespace {

uint32_t bits_of(DType type, const Number& number) {
  uint32_t bits = 0;
  write_number(type, number, reinterpret_cast<std::byte*>(&bits));
  return bits;
}

// The value of an expression in `a`, a one-element tensor.
double evaluate(const std::string& expression, DType type, double a) {
  const Array input(type, {1});
  input.set(0, a);
  const Fusion fusion =
      Fusion::parse(formatted("input a: {}[1]\nb = {}\noutput b", name_of(type), expression));
  return reference(fusion, {{"a", input}}).at("b").get(0).real();
}

TEST(Number, EncodesNarrowFloatsAsTheirFormatsSay) {
  EXPECT_EQ(bits_of(DType::F16, 1.0), 0x3C00);
  EXPECT_EQ(bits_of(DType::F16, 65519.0), 0x7BFF);
  EXPECT_EQ(bits_of(DType::F16, 65520.0), 0x7C00);
  EXPECT_EQ(bits_of(DType::F16, -0x1p-24), 0x8001);
  EXPECT_EQ(bits_of(DType::F16, 0x1p-25), 0);
  EXPECT_EQ(bits_of(DType::BF16, 1 + 0x1p-8), 0x3F80);
  EXPECT_EQ(bits_of(DType::BF16, 1 + 0x3p-8), 0x3F82);
  EXPECT_EQ(bits_of(DType::F8E4M3, 448.0), 0x7E);
  EXPECT_EQ(bits_of(DType::F8E4M3, 465.0), 0x7F);
  EXPECT_EQ(bits_of(DType::F8E4M3, 0x1p-9), 0x01);
  EXPECT_EQ(bits_of(DType::F8E5M2, 57344.0), 0x7B);
  EXPECT_EQ(bits_of(DType::F8E5M2, -1e6), 0xFC);
}

TEST(Number, ReadsBackEveryNarrowFloat) {
  for (const DType type : {DType::F8E4M3, DType::F8E5M2, DType::F16, DType::BF16}) {
    for (uint32_t bits = 0; bits < 1U << (8 * size_of(type)); ++bits) {
      const double value = std::get<double>(read_number(type, reinterpret_cast<std::byte*>(&bits)));
      ASSERT_TRUE(std::isnan(value) || bits_of(type, value) == bits)
          << name_of(type) << " " << bits;
    }
  }
}

TEST(ScalarOps, DivideAsNumPyDoes) {
  EXPECT_EQ(evaluate("a // 2", DType::I32, -7), -4);
  EXPECT_EQ(evaluate("a % 3", DType::I32, -7), 2);
  EXPECT_EQ(evaluate("a % -3", DType::I32, 7), -2);
  EXPECT_EQ(evaluate("a // 0 + a % 0", DType::I64, 7), 0);
  EXPECT_EQ(evaluate("a // -1", DType::I32, -0x1p31), -0x1p31);
  EXPECT_EQ(evaluate("a / 2", DType::I8, -7), -3.5);
  EXPECT_EQ(evaluate("a // 0.1", DType::F64, 1), 9);
  EXPECT_EQ(evaluate("a % -2", DType::F32, 0.5), -1.5);
}

TEST(ScalarOps, GiveKnownValues) {
  const std::vector<std::pair<std::string, double>> at_half = {
      {"exp(a)", 1.6487212707001282},
      {"log(a)", -0.6931471805599453},
      {"sqrt(a)", 0.7071067811865476},
      {"rsqrt(a)", 1.414213562373095},
      {"sin(a)", 0.479425538604203},
      {"cos(a)", 0.8775825618903728},
      {"tanh(a)", 0.46211715726000974},
      {"erf(a)", 0.5204998778130465},
      {"sigmoid(a)", 0.6224593312018546},
      {"-a ** 3", -0.125},
      {"abs(a - 2)", 1.5},
      {"maximum(a, 2) * minimum(a, 2)", 1},
      {"abs(complex(a * 6, 4))", 5},
      {"imag(conj(complex(a, 2)) * complex(3, a))", -5.75},
      {"real(1 / complex(a, a))", 1},
      {"where(logical_and(lt(a, 1), ge(a, 0.5)), 3, a)", 3},
      {"logical_xor(le(a, 0), ne(a, 0))", 1},
      {"logical_or(gt(a, 1), eq(a, 1))", 0}};
  for (const auto& [expression, value] : at_half)
    EXPECT_DOUBLE_EQ(evaluate(expression, DType::F64, 0.5), value) << expression;
  EXPECT_EQ(evaluate("bitwise_xor(bitwise_and(a, 6), bitwise_or(a, 1))", DType::I16, 12), 9);
  EXPECT_EQ(evaluate("left_shift(a, 2) + right_shift(a, 1) + right_shift(a, 99)", DType::I32, -5),
            -24);
  EXPECT_EQ(evaluate("bitwise_not(a)", DType::Bool, 1), 0);
  EXPECT_EQ(evaluate("bitwise_not(a)", DType::U8, 1), 254);
  EXPECT_EQ(evaluate("a ** 5", DType::I8, 3), -13);
  EXPECT_TRUE(std::isnan(evaluate("minimum(1, a) + maximum(a, 1)", DType::F32, NAN)));
}

TEST(ScalarOps, RoundEveryValueToItsType) {
  EXPECT_EQ(evaluate("a + 1 - a", DType::BF16, 256), 0);
  EXPECT_EQ(evaluate("cast(a, i32)", DType::F32, -2.9), -2);
  EXPECT_EQ(evaluate("cast(a, i64)", DType::F32, NAN), 0);
  // The literal is not rounded to f16, where it would be zero.
  EXPECT_EQ(evaluate("a * 0.00000001490116119384765625", DType::F16, 1024), 0x1p-16);
  EXPECT_EQ(evaluate("eq(a, 0.1)", DType::BF16, 0.1), 1);
}

TEST(ScalarOps, NeverWrapALiteral) {
  EXPECT_EQ(evaluate("lt(a, 3000000000)", DType::I32, 7), 1);
  EXPECT_EQ(evaluate("eq(a, 300)", DType::U8, 44), 0);
  for (const char* call : {"maximum(a, 300)", "pad(a, 0, 1, 0, 300)", "full([1], 300, u8)",
                           "where(gt(a, 0), a, 300)"}) {
    EXPECT_THAT(error_of([&] { evaluate(call, DType::U8, 1); }), HasSubstr("u8 cannot hold 300"));
  }
}

TEST(Promotion, FollowsPyTorch) {
  const std::vector<std::array<std::string, 3>> rows = {
      {"i8[2]", "u8[2]", "i16"},  {"f16[2]", "bf16[2]", "f32"}, {"i64[2]", "f16[2]", "f16"},
      {"bool[2]", "u8[2]", "u8"}, {"f64[2]", "c64[2]", "c128"}, {"f16[2]", "f64[]", "f16"},
      {"i32[2]", "f64[]", "f64"}, {"i8[2]", "i64[]", "i8"},     {"f64[2]", "c64[]", "c128"},
      {"i8[]", "i64[]", "i64"}};
  for (const auto& row : rows) {
    const Explanation plan =
        explain_text(formatted("input a: {}\ninput b: {}\nc = a + b\noutput c", row[0], row[1]));
    EXPECT_EQ(name_of(plan.values.at("c").type), row[2]) << row[0] << " + " << row[1];
  }
  Fusion fusion;
  const Value flags = fusion.input("flags", DType::Bool, {2});
  EXPECT_EQ((flags + 1).type(), DType::I64);
  EXPECT_EQ((flags * 0.5).type(), DType::F32);
  EXPECT_EQ((cast(flags, DType::BF16) * 0.5).type(), DType::BF16);
  EXPECT_EQ(sqrt(cast(flags, DType::I64)).type(), DType::F32);
  EXPECT_EQ(where(flags, 1, 2.5).type(), DType::F32);
}

}  // namespace
}  // namespace meshfuse
