// The ways that only tensors of millions of elements take.
#include <cmath>

#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

bool is_on_two_peers(const World& world) {
  return world.transport() == "peer" && world.size() == 2;
}

std::vector<Explanation::Step> kernels_of(const World& world, const std::string& statements) {
  std::vector<Explanation::Step> steps = run_checked(world, kLine + statements).explain().steps;
  std::erase_if(steps, [](const Explanation::Step& step) { return step.kind != "kernel"; });
  return steps;
}

MESHFUSE_TEST(Large, PiecesThatLieCloseTogetherBecomeAnAxis) {
  if (!is_on_two_peers(world)) GTEST_SKIP() << "it needs two ranks on peer";
  for (const char* statements :
       {"input a: i8[540000 * x, 4 * x] on m[_, x]\nb = copy(a)\noutput b on m[x, _]",
        "input a: i8[430000 * x, 5 * x] on m[x, _]\nb = copy(a)\noutput b on m[_, x]"}) {
    const std::vector<Explanation::Step> kernels = kernels_of(world, statements);
    ASSERT_EQ(kernels.size(), 1) << statements;
    EXPECT_EQ(kernels[0].pieces, 1) << statements;
    EXPECT_EQ(kernels[0].vector.at("b"), 16) << statements;
  }
}

MESHFUSE_TEST(Large, AVectorRunsOnBetweenPiecesOfOnePeer) {
  if (!is_on_two_peers(world)) GTEST_SKIP() << "it needs two ranks on peer";
  run_checked(world, kLine + R"(input a: bf16[148001, 58] on m[x:sizes(147996, 5), _]
      input c: bf16[148001, 58] on m[_, x]
      t = copy(a) on m[x, _]
      u = copy(c) on m[x, _]
      b = t + u
      output b on m[x, _])");
}

MESHFUSE_TEST(Large, ACyclesLastRoundIsTakenApart) {
  if (!is_on_two_peers(world)) GTEST_SKIP() << "it needs two ranks on peer";
  const std::vector<Explanation::Step> kernels = kernels_of(
      world, "input a: i8[4100, 2111] on m[_, x:cyclic(7)]\nb = copy(a)\noutput b on m[x, _]");
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_EQ(kernels[0].pieces, 1);
  EXPECT_EQ(kernels[1].pieces, 2);
}

MESHFUSE_TEST(Large, TinyUnevenRunsArriveInTheirSendersOrder) {
  if (!is_on_two_peers(world)) GTEST_SKIP() << "it needs two ranks on peer";
  const std::vector<Explanation::Step> kernels = kernels_of(
      world, "input a: i8[100000 * x, 11] on m[_, x:balanced]\nb = copy(a)\noutput b on m[x, _]");
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_EQ(kernels[1].vector.at("b"), 16);
}

MESHFUSE_TEST(Large, PiecesOfEachShapeGetABody) {
  if (!is_on_two_peers(world)) GTEST_SKIP() << "it needs two ranks on peer";
  EXPECT_EQ(kernels_of(world, R"(input a: i8[2051, 4099] on m[_, x:balanced]
                                 b = transpose(a, 0, 1)
                                 output b on m[_, x:balanced])")
                .size(),
            2);
}

MESHFUSE_TEST(Large, ShortInnerRunsAreReducedLast) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  const std::vector<Explanation::Step> kernels =
      kernels_of(world, "input a: i8[2000, 600, 7]\nb = sum(a, [0, 2])\noutput b");
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_EQ(kernels[0].vector.at("a"), 8);

  // With nothing to reduce further out, there is one step however much each term reads.
  std::string inputs;
  std::string terms = "0";
  for (int k = 0; k < 30; ++k) {
    inputs += formatted("input a{}: c128[1, 4200000, 2]\n", k);
    terms += formatted(" + a{}", k);
  }
  EXPECT_EQ(step_names(
                explain_text(inputs + "b = max(cast(real(" + terms + "), f32), [0, 2])\noutput b")),
            "reduction");
}

MESHFUSE_TEST(Large, RowsOfWhichOnlyTotalsAreUsedGoInParts) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  const std::string inputs = "input a: f64[R, 9001]\ninput ids: i64[R]\nb = ";
  for (const std::string call : {"argmax(a, 1)", "cross_entropy(a, ids)"}) {
    const std::string text = inputs + call + "\noutput b";
    EXPECT_THAT(run_checked(world, text, {{"R", 250}}).explain().steps.at(0).reason,
                HasSubstr("parts; it is kept in registers"));
    EXPECT_EQ(step_names(explain_text(text, 1, {{"R", 8}})), "normalization");
  }
}

MESHFUSE_TEST(Large, AnExtremeIsFoundByItsStretchAndThenWithinThat) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  // The last stretch is cut short. A row's extremes are in one stretch, and far apart.
  const int64_t length = 200001;
  const Array a = array_of(DType::F16, {21, length}, {1, 2, 3});
  std::vector<double> firsts;
  for (int64_t row = 0; row < 21; ++row) {
    const int64_t first = length - 1 - row * row * row * 25;
    for (const int64_t at : {first, first + 1, first + 999})
      a.set(row * length + std::min(at, length - 1), row == 7 ? NAN : 4);
    firsts.push_back(static_cast<double>(first));
  }
  const std::string input = "input a: f16[21, 200001]\n";
  const std::string rest = "b = argmax(a, 1)\noutput b";
  EXPECT_EQ(elements_of(run_on(world, input + rest, {{"a", a}}).at("b")), firsts);
  const auto readers = [&](const std::string& text) {
    return std::ranges::count_if(explain_text(text).steps, [](const Explanation::Step& step) {
      return step.vector.contains("a");
    });
  };
  EXPECT_EQ(readers(input + rest), 2);
  EXPECT_EQ(
      readers(input + "schedule a: split(1, 256), parallelize(0, BIDx), parallelize(2, TIDx)\n" +
              rest),
      1);
}

MESHFUSE_TEST(Large, EachSourceOfACatGetsItsOwnTiles) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  const std::vector<Explanation::Step> kernels = kernels_of(world, R"(input a: i8[4100, 3000]
      input c: i8[4100, 1100]
      b = transpose(cat([a, c], 1), 0, 1)
      output b)");
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_FALSE(kernels[0].vector.contains("c"));
  EXPECT_FALSE(kernels[1].vector.contains("a"));
}

}  // namespace
}  // namespace meshfuse
