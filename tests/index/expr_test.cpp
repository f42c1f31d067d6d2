#include "index/division.h"
#include "support/programs.h"

namespace meshfuse {
namespace {

using Point = std::array<int64_t, 3>;

// An expression with its meaning in plain arithmetic.
struct Sample {
  Expr expr;
  std::function<int64_t(const Point&)> value;
};

int64_t rounded_down(int64_t a, int64_t b) {
  return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

Sample draw(Dice& dice, const std::vector<Expr>& variables, int depth) {
  if (depth == 0) {
    const int which = dice.between(0, 2);
    return {variables[which], [=](const Point& at) { return at.at(which); }};
  }
  const Sample a = draw(dice, variables, depth - 1);
  const Sample b = draw(dice, variables, dice.between(0, depth - 1));
  const Int c(dice.pick<int>({2, 3, 4, 6, 8, 12}), dice.one_in(3));
  const int64_t n = c.value;
  const int64_t k = dice.between(-9, 9);
  const Expr positive = variables[2] * c;
  switch (dice.between(0, 8)) {
    case 0:
      return {a.expr * c + b.expr, [=](const Point& at) { return a.value(at) * n + b.value(at); }};
    case 1:
      return {a.expr - b.expr + k, [=](const Point& at) { return a.value(at) - b.value(at) + k; }};
    case 2: return {a.expr * variables[1], [=](const Point& at) { return a.value(at) * at[1]; }};
    case 3: return {a.expr / c, [=](const Point& at) { return rounded_down(a.value(at), n); }};
    case 4:
      return {a.expr % c,
              [=](const Point& at) { return a.value(at) - rounded_down(a.value(at), n) * n; }};
    case 5:
      return {residue(a.expr, n),
              [=](const Point& at) { return a.value(at) - rounded_down(a.value(at), n) * n; }};
    case 6:
      return {a.expr / positive,
              [=](const Point& at) { return rounded_down(a.value(at), n * at[2]); }};
    case 7:
      return {a.expr % positive, [=](const Point& at) {
                return a.value(at) - rounded_down(a.value(at), n * at[2]) * n * at[2];
              }};
    default:
      return {a.expr / c % 5 * c + a.expr % c, [=](const Point& at) {
                return a.value(at) - rounded_down(a.value(at), 5 * n) * 5 * n;
              }};
  }
}

TEST(Expr, SimplifiesToTheSameValues) {
  Dice dice(1);
  for (int round = 0; round < 3000; ++round) {
    ExprPool pool;
    const int64_t low = dice.between(-6, 0);
    const std::vector<Expr> variables = {pool.variable("a", {low, 7}), pool.variable("b", {0, 3}),
                                         pool.variable("c", {1, 2})};
    const Sample sample = draw(dice, variables, dice.between(1, 5));
    const Expr condition = non_negative(sample.expr);
    for (int64_t position = low * 8; position < 64; ++position) {
      const Point point = {position >> 3, position & 3, (position >> 2 & 1) + 1};
      Evaluation at;
      for (size_t i = 0; i < point.size(); ++i) at.set(variables[i], point.at(i));
      const int64_t value = sample.value(point);
      const bool right = at(sample.expr) == value && value >= sample.expr.range().low &&
                         value <= sample.expr.range().high && (at(condition) >= 0) == (value >= 0);
      ASSERT_TRUE(right) << sample.expr.to_string() << " in round " << round << " at " << position;
    }
  }
}

TEST(Expr, JoinsDigitsInAnyOrder) {
  ExprPool pool;
  const Expr n = pool.variable("b", {0, 999}) * 124 + pool.variable("i", {0, 123}) - 3;
  const std::vector<Expr> digits = {n % 23, n / 23 % 7 * 23, n / 23 / 7 % 5 * 161,
                                    n / 23 / 7 / 5 * 805};
  std::vector<int> order = {0, 1, 2, 3};
  do {
    EXPECT_EQ(
        (digits[order[0]] + digits[order[1]] + digits[order[2]] + digits[order[3]]).to_string(),
        n.to_string());
  } while (std::next_permutation(order.begin(), order.end()));
}

TEST(Expr, TakesALaneOutOfDivisionAndGuards) {
  ExprPool pool;
  const Expr lane = pool.variable("lane", {0, 3});
  const Expr index = pool.variable("i", {0, 99}) * 4 + lane;
  EXPECT_EQ((index % 12).to_string(), "lane + 4*(i % 3)");
  EXPECT_EQ((index / 12).to_string(), "(i / 3)");
  EXPECT_EQ(non_negative(pool.constant(199) - index).to_string(), "-1*i + 49");
  EXPECT_TRUE(non_negative(pool.constant(399) - index).is(0));
  EXPECT_TRUE(residue(index * 5 - index * 5 % 8, 4).is(0));
}

}  // namespace
}  // namespace meshfuse
