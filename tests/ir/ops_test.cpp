// The reference evaluator, held to values worked out by hand from NumPy's rules.
#include <cmath>

#include "scalar/philox.h"
#include "support/programs.h"

namespace meshfuse {
namespace {

// `a` is 0, 1, 2, ... in the given shape.
Array result_of(const std::string& expression, const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += formatted("{},", size);
  const Fusion fusion =
      Fusion::parse(formatted("input a: i64[{}]\nb = {}\noutput b", sizes, expression));
  return reference(fusion, {{"a", iota_array(DType::I64, shape)}}).at("b");
}

std::vector<double> values_in(const Array& array) {
  std::vector<double> values;
  for (int64_t i = 0; i < array.elements(); ++i) values.push_back(array.get(i).real());
  return values;
}

TEST(Ops, MoveElementsAsNumPyDoes) {
  struct Row {
    std::string expression;
    Shape from, to;
    std::vector<double> values;
  };
  const std::vector<Row> rows = {
      {"slice(a, 0, 0, 11)", {3}, {3}, {0, 1, 2}},
      {"slice(a, 0, 7, 5)", {9}, {0}, {}},
      {"slice(a, 0, 11, 13)", {9}, {0}, {}},
      {"slice(a, 0, -3, -1)", {9}, {2}, {6, 7}},
      {"slice(a, 0, -11, 2)", {9}, {2}, {0, 1}},
      {"slice(a, 1, 1, 5, step=3)", {2, 5}, {2, 2}, {1, 4, 6, 9}},
      {"slice(a, 0, 99, -99, -2)", {5}, {3}, {4, 2, 0}},
      {"slice(a, 0, -2, 0, -1)", {5}, {3}, {3, 2, 1}},
      {"pad(a, 0, 1, 1, value=9)", {1, 2}, {3, 2}, {9, 9, 0, 1, 9, 9}},
      {"pad(a, -1, -1, 2)", {3}, {4}, {1, 2, 0, 0}},
      {"pad(a, 1, -1, -1)", {4, 2}, {4, 0}, {}},
      {"pad(a + 5, 0, 0, -1) * iota([3], 0, i64)", {2}, {3}, {0, 5, 10}},
      {"cat([a, slice(a, 1, 0, 0), a * 0.5], 1)", {2, 1}, {2, 2}, {0, 0, 1, 0.5}},
      {"cat([broadcast_to(a, [2, 2]), a + 7], 0)", {1, 2}, {3, 2}, {0, 1, 0, 1, 7, 8}},
      {"flip(a, 0)", {2, 2}, {2, 2}, {2, 3, 0, 1}},
      {"roll(a, 0, 1)", {4}, {4}, {3, 0, 1, 2}},
      {"roll(a, 0, -9)", {4}, {4}, {1, 2, 3, 0}},
      {"reshape(transpose(a, 0, 1), [-1])", {2, 3}, {6}, {0, 3, 1, 4, 2, 5}},
      {"reshape(a, [0, 7, 0])", {2, 3, 0, 5}, {0, 7, 0}, {}},
      {"index_select(a, 1, iota([2, 1], 0, i32) - 1)", {2, 3}, {2, 2, 1}, {2, 0, 5, 3}},
      {"gather(a, 1, iota([2, 1], 0, i8) + 1)", {2, 3}, {2, 1}, {1, 5}},
      {"gather(a, 0, full([1, 1], -1, i64))", {2, 3}, {1, 3}, {3, 4, 5}}};
  for (const Row& row : rows) {
    const Array result = result_of(row.expression, row.from);
    EXPECT_EQ(result.shape(), row.to) << row.expression;
    EXPECT_EQ(values_in(result), row.values) << row.expression;
  }
}

TEST(Ops, RefuseWrongArguments) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"reshape(a, [4, -1])",
       "reshape: shape [2, 3] has 6 elements, which do not make shape [4, -1]"},
      {"reshape(a, [-1, -1])", "does not say what size -1 stands for"},
      {"slice(a, 0, 0, 2, 0)", "slice: the step cannot be 0"},
      {"pad(a, 0, -2, -1)", "removes more than the 2 elements of dimension 0"},
      {"cat([a, transpose(a, 0, 1)], 0)",
       "cat: shapes [2, 3] and [3, 2] differ in more than dimension 0"},
      {"broadcast_to(a, [3])", "shape [2, 3] does not broadcast to [3]"},
      {"index_select(a, 0, a * 0.5)", "the ids must be integers, not f32"},
      {"index_select(a, 0, a)", "index_select: id 2 is out of range for a dimension of size 2"},
      {"uniform([2], 0.5, f32)", "the seed must be one integer"},
      {"normal([2], 1, i32)", "normal: the type must be a real floating-point one"}};
  for (const auto& row : rows)
    EXPECT_THAT(error_of([&] { result_of(row.first, {2, 3}); }), HasSubstr(row.second));
}

TEST(Ops, CompositesGiveKnownValues) {
  EXPECT_NEAR(result_of("gelu(cast(a, f64))", {2}).get(1).real(), 0.8413447460685429, 1e-15);
  EXPECT_NEAR(result_of("gelu(cast(a, f64), approximate=true)", {2}).get(1).real(),
              0.8411919906082768, 1e-15);
  EXPECT_NEAR(result_of("silu(cast(a, f64))", {2}).get(1).real(), 0.7310585786300049, 1e-15);
}

// The known answer that Philox's authors publish for a zero key and counter.
TEST(Random, IsPhilox) {
  EXPECT_THAT(philox(0, 0), ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
}

TEST(Random, HasTheRightMoments) {
  for (const char* type : {"f16", "f32", "f64"}) {
    for (const bool is_normal : {false, true}) {
      const std::vector<double> values = values_in(
          result_of(formatted("{}([40000], 1, {})", is_normal ? "normal" : "uniform", type), {}));
      double sum = 0;
      double squares = 0;
      for (const double value : values) {
        sum += value;
        squares += value * value;
        ASSERT_TRUE(is_normal ? std::isfinite(value) : value >= 0 && value < 1);
      }
      // Four standard errors.
      EXPECT_NEAR(sum / 40000, is_normal ? 0 : 0.5, is_normal ? 0.02 : 0.006) << type;
      EXPECT_NEAR(squares / 40000, is_normal ? 1 : 1.0 / 3, is_normal ? 0.03 : 0.006) << type;
    }
  }
}

TEST(Ops, NamedSizesReachThroughSlices) {
  const Fusion fusion =
      Fusion::parse("input a: i64[N]\nb = slice(a, 0, -K, N)\nc = b * size(b, 0)\noutput c");
  EXPECT_THAT(values_in(reference(Fusion::parse(fusion.to_string()),
                                  {{"a", iota_array(DType::I64, {5})}}, {{"K", 2}})
                            .at("c")),
              ElementsAre(6, 8));
}

}  // namespace
}  // namespace meshfuse
