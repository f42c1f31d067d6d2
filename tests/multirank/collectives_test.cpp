// The named collectives: when a plan has one, and what surrounds it.
#include "base/text.h"
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

using ::testing::AnyOf;
using ::testing::MatchesRegex;

// The collectives of the first rank of the target.
std::string handed_over(const World& world, const std::vector<int>& from, const char* source,
                        const std::vector<int>& to, const char* target) {
  const std::string text = formatted(
      "mesh p = (x: {}) ranks [{}]\nmesh q = (x: {}) ranks [{}]\n"
      "input a: f32[2, 4] on p[{}]\noutput a on q[{}]",
      from.size(), join(from), to.size(), join(to), source, target);
  run_counted(world, text);
  return collective_names(explain_text(text, world.size(), {}, to[0]));
}

MESHFUSE_TEST(Collectives, HandATensorToAnotherMesh) {
  if (world.size() < 3) GTEST_SKIP() << "it needs three ranks";
  EXPECT_EQ(handed_over(world, {0, 1}, "x, _", {0}, "_, _"), "gather");
  EXPECT_EQ(handed_over(world, {0, 1}, "x, _", {1}, "_, _"), "gather");
  EXPECT_EQ(handed_over(world, {1, 2}, "x, _", {0, 2}, "_, _"), "send_recv");
  EXPECT_EQ(handed_over(world, {0}, "_, _", {0, 1}, "x, _"), "scatter");
  EXPECT_EQ(handed_over(world, {1}, "_, _", {0, 1}, "x, _"), "scatter");
  EXPECT_EQ(handed_over(world, {0, 2}, "_, _", {1, 2}, "x, _"), "send_recv");
  EXPECT_EQ(handed_over(world, {1, 2}, "x, _", {0, 1}, "x, _"), "send_recv");
  EXPECT_EQ(handed_over(world, {1, 2}, "x, _", {1, 0}, "x, _"), "");
  EXPECT_EQ(handed_over(world, {2}, "_, _", {1, 0}, "_, _"), "broadcast");
}

MESHFUSE_TEST(Collectives, BroadcastFromAnyRank) {
  for (const int root : {0, world.size() - 1}) {
    const Explanation plan =
        checked(world, formatted("mesh r = (i: 1) ranks [{}]\ninput a: f32[1, 4] on r[_, _]\n"
                                 "output a on m[_, _]",
                                 root));
    EXPECT_EQ(collective_names(plan), if_sharded(world, "broadcast"));
  }
}

MESHFUSE_TEST(Collectives, ReduceToAnyRankOrToAll) {
  const std::string sum = "input a: f32[x, 4] on m[x, _]\nb = sum(a, [0])\n";
  const std::string root = formatted("mesh r = (i: 1) ranks [{}]\n", world.size() - 1);
  EXPECT_EQ(collective_names(checked(world, root + sum + "output b on r[_]")),
            if_sharded(world, "reduce"));
  EXPECT_EQ(collective_names(checked(world, sum + "output b")), if_sharded(world, "all_reduce"));
}

MESHFUSE_TEST(Collectives, GatherWithNoCopyWhereBlocksLieRight) {
  if (world.size() == 1) GTEST_SKIP() << "nothing moves on one rank";
  const std::string input = "input a: f32[5, 3 * x] on m[_, x] ";
  EXPECT_EQ(step_names(checked(world, input + "order(1, 0)\noutput a on m[_, _] order(1, 0)")),
            "all_gather");
  EXPECT_THAT(step_names(checked(world, input + "strides(8, 2)\noutput a on m[_, _]")),
              MatchesRegex("([a-z]+ )?all_gather( [a-z]+)?"));
  checked(world, "input a: f32[x, 3] on m[x, _] strides(1, 0)\noutput a on m[_, _]");
}

MESHFUSE_TEST(Collectives, ScatterASumStraightFromItsReduction) {
  EXPECT_EQ(step_names(checked(
                world, "input a: f32[2 * x, 3 * x] on m[_, x]\nb = sum(a, [1])\noutput b on m[x]")),
            "reduction" + if_sharded(world, " reduce_scatter"));
}

MESHFUSE_TEST(Collectives, SwapDimensionsByOneAllToAll) {
  for (const auto& [from, to] : {std::pair("x, _", "_, x"), std::pair("_, x", "x, _")}) {
    const Explanation plan =
        checked(world, formatted("input a: f16[x, 3 * x] on m[{}]\noutput a on m[{}]", from, to));
    EXPECT_EQ(collective_names(plan), if_sharded(world, "all_to_all"));
  }
}

MESHFUSE_TEST(Collectives, GatherWithinTheGroupsOfTheirAxis) {
  if (world.size() % 2 != 0) GTEST_SKIP() << "it needs an even number of ranks";
  const Explanation plan = run_counted(
      world, "mesh m = (y: *, x: 2)\ninput a: f32[2 * y, 6] on m[y, x]\noutput a on m[y, _]");
  EXPECT_EQ(collective_names(plan), "all_gather");
  EXPECT_THAT(plan.values.at("a").local_shape, ElementsAre(2, 6));
  EXPECT_EQ(plan.wire_bytes, world.size() * 2 * 3 * 4);
}

MESHFUSE_TEST(Collectives, AreInsertedBetweenAnyPins) {
  for (int pins = 0; pins < 8; ++pins) {
    const auto split = [&](int bit) { return (pins >> bit & 1) != 0 ? "x" : "_"; };
    checked(world, formatted("input a: f32[2, x, 5] on m[_, {}, _]\nb = a * a on m[_, {}, _]\n"
                             "c = a + b on m[_, {}, _]\nd = c * sum(c, [1], true)\noutput d",
                             split(0), split(1), split(2)));
  }
}

MESHFUSE_TEST(Collectives, JoinTheStagesOfAPipeline) {
  if (world.size() < 6) GTEST_SKIP() << "it needs six ranks";
  run_counted(world, R"(
      mesh p = (i: 1) ranks [0]
      mesh q = (i: 3) ranks [0, 1, 4]
      mesh r = (i: 2) ranks [1, 3]
      mesh s = (i: 1) ranks [2]
      mesh t = (i: 2) ranks [4, 5]
      input a: f32[3, 6, 4, 5, 7] on p[_, _, _, _, _]
      b = sum(a, [0]) on q[i, _, _, _]
      c = sum(b, [0]) on r[i, _, _]
      d = sum(b * 2, [0]) on s[_, _, _]
      e = sum(c + d, [0]) on t[_, _]
      output c
      output e)");
}

// NCCL has no i16, bool or complex type, and its maximum drops NaN.
MESHFUSE_TEST(Collectives, ReduceEveryTypeByEveryOp) {
  for (const char* target : {"m[_]", "m[x]"}) {
    std::string text;
    for (const char* type : {"bool", "i8", "i16", "i64", "f16", "bf16", "f32", "f64", "c64"}) {
      text += formatted("input {0}_in: {0}[x, 8 * x] on m[x, _]\n", type);
      for (const std::string op : {"sum", "prod", "max", "min"}) {
        if (type[0] == 'c' && op[0] == 'm') continue;
        text += formatted("{0}_{1} = {1}({0}_in, [0])\noutput {0}_{1} on {2}\n", type, op, target);
      }
    }
    checked(world, text);
  }
  Array a = iota_array(DType::F32, {world.size(), 2});
  a.set(0, NAN);
  const std::string text = "input a: f32[x, 2] on m[x, _]\nb = max(a, [0])\noutput b";
  EXPECT_THAT(elements_of(run_on(world, kLine + text, {{"a", a}}).at("b")),
              ElementsAre(::testing::IsNan(), 2 * world.size() - 1));
}

MESHFUSE_TEST(Collectives, ThatAreSmallAndReadyTogetherGoAsOne) {
  std::string text;
  for (int i = 1; i <= 5; ++i)
    text +=
        formatted("input a{0}: f32[x, {0}] on m[x, _]\nb{0} = sum(a{0}, [0])\noutput b{0}\n", i);
  EXPECT_EQ(collective_names(checked(world, text)), if_sharded(world, "all_reduce"));
}

MESHFUSE_TEST(Collectives, FollowAnExchangeThatSomeRanksSitOut) {
  EXPECT_THAT(collective_names(checked(world, R"(
      input a: f32[2, 2] on m[x, _]
      b = copy(a) on m[_, x]
      c = sum(b, [0, 1])
      output c)")),
              AnyOf(::testing::EndsWith("all_reduce"), if_sharded(world, "none")));
}

}  // namespace
}  // namespace meshfuse
