#include "support/programs.h"

namespace meshfuse {
namespace {

Explanation plan_of(const std::string& statements) {
  return explain_text("mesh m = (y: 2, x: 2)\n" + statements + "\noutput c", 4);
}

TEST(Propagate, CarriesSplitsThroughPermutesAndBroadcasts) {
  const Explanation plan = plan_of(R"(
      input a: f32[6, 8, 10] on m[x:cyclic(2), _, y]
      input bias: f32[6]
      c = exp(permute(a, [2, 1, 0])) + bias)");
  EXPECT_EQ(plan.values.at("c").layout.to_string(), "m[y, _, x:cyclic(2)]");
  EXPECT_EQ(step_names(plan), "transpose");
}

TEST(Propagate, JoinsSplitsOfDifferentOperands) {
  const Explanation plan =
      plan_of("input a: f32[4, 4] on m[x, _]\ninput b: f32[4, 4] on m[_, y]\nc = a + copy(b)");
  EXPECT_EQ(plan.values.at("c").layout.to_string(), "m[x, y]");
  EXPECT_EQ(plan.wire_bytes, 0);
}

TEST(Propagate, MovesTheSmallerOperandOnce) {
  const Explanation plan =
      plan_of("input a: u8[8, 8] on m[x, _]\ninput b: f64[8, 8] on m[_, x]\nc = (a + b) * a");
  EXPECT_EQ(plan.values.at("c").layout.to_string(), "m[_, x]");
  EXPECT_EQ(plan.wire_bytes, 4 * 16);
}

TEST(Propagate, KeepsAPinnedLayout) {
  const Explanation plan =
      plan_of("input a: f32[4, 4] on m[x, _]\nb = a * 2 on m[_, x]\nc = b + 1");
  EXPECT_EQ(plan.values.at("b").layout.to_string(), "m[_, x]");
  EXPECT_EQ(plan.values.at("c").layout.to_string(), "m[_, x]");
}

}  // namespace
}  // namespace meshfuse
