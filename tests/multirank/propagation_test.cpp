// Layouts that follow from a few pins, and what has to move under them.
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

// The layout of output b, of a program that must move nothing.
std::string layout_in_place(const World& world, const std::string& statements) {
  const Explanation plan = checked(world, statements + "\noutput b");
  EXPECT_EQ(plan.wire_bytes, 0) << statements;
  return layout_of(plan, "b");
}

MESHFUSE_TEST(Reshapes, CarryASplitOnTheOuterFactor) {
  EXPECT_EQ(layout_in_place(world,
                            "input a: f32[2, 3, 32 * x] on m[_, _, x]\n"
                            "b = reshape(a, [2, 3, 8 * x, 4])"),
            "m[_, _, x, _]");
  EXPECT_EQ(layout_in_place(world,
                            "input a: f32[2, 3, 8 * x, 4] on m[_, _, x, _]\n"
                            "b = reshape(a, [2, 3, -1])"),
            "m[_, _, x]");
  EXPECT_EQ(layout_in_place(world,
                            "input a: f32[2 * x, 3, 32] on m[x, _, _]\n"
                            "b = reshape(a, [48 * x, 4])"),
            "m[x, _]");
}

MESHFUSE_TEST(Reshapes, GiveCyclicOrUnevenSplitsAndNoGather) {
  layout_in_place(world, "input a: f32[6, 2] on m[x, _]\nb = reshape(a, [12])");
  layout_in_place(world, "input a: f32[3, 7, 2] on m[_, x, _]\nb = reshape(a, [42])");
  if (world.size() != 2) return;
  EXPECT_EQ(layout_in_place(world, "input a: f32[3, 10] on m[_, x]\nb = reshape(a, [30])"),
            "m[x:cyclic(5)]");
  EXPECT_EQ(checked(world, "input a: f32[6] on m[x]\nb = reshape(a, [3, 2])\noutput b on m[x, _]")
                .wire_bytes,
            4);
}

MESHFUSE_TEST(Reshapes, MoveEachBoundaryToTheNearestRow) {
  if (world.size() % 2 != 0) GTEST_SKIP() << "it needs an even number of ranks";
  const Explanation plan =
      checked(world, "input a: f32[4, 96 * x] on m[_, x]\nb = reshape(a, [4, -1, 64])\noutput b");
  EXPECT_EQ(plan.wire_bytes, world.size() / 2 * 4 * 32 * 4);
}

MESHFUSE_TEST(Reshapes, CarryACycleWithinAnEmptyFirstPart) {
  if (world.size() < 4) GTEST_SKIP() << "it needs four ranks";
  run_counted(world, R"(
      mesh m = (y: 2, x: 2)
      input a: i8[2, 48] on m[y:sizes(0, 2)*x:cyclic(3), _]
      b = reshape(a, [4, 24])
      output b)");
}

MESHFUSE_TEST(Propagation, MovesAReducedRowToTheRankThatIsToHoldIt) {
  checked(world, "input a: f32[3, 40]\nb = sum(a, [1], true)\noutput b on m[_, x]");
}

MESHFUSE_TEST(Reshapes, ReadKeptAndArrivedTermsFromTheirOwnBuffers) {
  checked(world, "input a: f32[200 * x] on m[x]\nb = sum(reshape(a, [-1, x, 100]), [1])\noutput b");
  if (world.size() == 2) {
    checked(world,
            "input a: f32[400] on m[x]\nc = copy(a) on m[x:sizes(400, 0)]\n"
            "b = sum(reshape(c, [1, 4, 100]), [1])\noutput b");
  }
}

MESHFUSE_TEST(Reshapes, CarryTwoMeshAxes) {
  if (world.size() < 6) GTEST_SKIP() << "it needs six ranks";
  const Explanation plan = run_counted(world, R"(
      mesh m = (y: 2, x: 3)
      input a: f32[9, 5, 14, 9] on m[x, _, y, _]
      b = reshape(a, [45, 126])
      output b)");
  EXPECT_EQ(layout_of(plan, "b"), "m[x, y]");
  EXPECT_EQ(plan.wire_bytes, 0);
}

MESHFUSE_TEST(Propagation, KeepsTheSplitsOfBroadcastAndReplicatedOperands) {
  EXPECT_EQ(layout_in_place(world,
                            "input a: f32[2, 128, 64 * x] on m[_, _, x]\n"
                            "input c: f32[64 * x] on m[x]\nb = maximum(a + c, 0)"),
            "m[_, _, x]");
  EXPECT_EQ(layout_in_place(world,
                            "input a: f16[2 * x, 3]\n"
                            "input c: f16[2 * x, 3] on m[x, _]\nb = a + c"),
            "m[x, _]");
  const Explanation plan = checked(world, R"(
      input a: f32[1, 8] on m[x, _]
      input c: f32[3 * x, 8] on m[x, _] strides(0, 1)
      output a
      output c)");
  EXPECT_THAT(plan.values.at("a").local_shape, ElementsAre(world.rank() == 0 ? 1 : 0, 8));
  EXPECT_THAT(plan.values.at("c").local_shape, ElementsAre(3, 8));
}

MESHFUSE_TEST(Propagation, MovesOneOfTwoOperandsThatClash) {
  const Explanation plan = checked(
      world, "input a: f32[x, x] on m[x, _]\ninput c: f32[x, x] on m[_, x]\nb = a + c\noutput b");
  EXPECT_EQ(plan.wire_bytes, (world.size() - 1) * world.size() * 4);
}

MESHFUSE_TEST(Propagation, TakesAShareOfWhatHasBeenGathered) {
  const Explanation plan = checked(world, R"(
      input a: f32[4 * x, 4 * x] on m[x, _]
      b = copy(a) on m[_, _]
      c = copy(a) on m[_, x]
      output b
      output c)");
  EXPECT_EQ(collective_names(plan), if_sharded(world, "all_gather"));
}

MESHFUSE_TEST(Propagation, RunsBackwards) {
  const Explanation random = checked(
      world, "input a: f32[x, 4] on m[x, _]\nr = uniform([x, 4], 0, f32)\nb = a + r\noutput b");
  EXPECT_THAT(random.values.at("r").local_shape, ElementsAre(1, 4));

  const Explanation product = checked(world, R"(
      input r: f32[8 * x, 16 * x] on m[_, x]
      input a: f32[8 * x, 16 * x] on m[_, x]
      input w: f32[16 * x, 16 * x] on m[_, x]
      b = r + linear(a, w)
      output b)");
  EXPECT_EQ(collective_names(product), if_sharded(world, "reduce_scatter"));
}

MESHFUSE_TEST(Propagation, KeepsASumPendingThroughLinearOps) {
  const Explanation plan = checked(world, R"(
      input a: f32[2 * x, 6, 4] on m[x, _, _]
      input c: f32[3 * x, 4, 6] on m[x, _, _]
      b = reshape(sum(a, [0]) * 3 - transpose(sum(c, [0]), 0, 1), [24])
      output b)");
  EXPECT_EQ(plan.wire_bytes, 2 * (world.size() - 1) * 24 * 4);

  const Explanation shared = checked(world, R"(
      input a: f32[2 * x, 8 * x] on m[x, _]
      s = sum(a, [0])
      b = exp(s / 8)
      c = s * 2
      output b on m[x]
      output c)");
  EXPECT_EQ(collective_names(shared), if_sharded(world, "all_reduce"));
}

MESHFUSE_TEST(Propagation, AddsAResidualToOneAddendWhereThatSavesAReduction) {
  const Explanation plan = checked(world, R"(
      input r: f32[16, 8]
      input a: f32[16, 4 * x] on m[_, x]
      input w: f32[8, 4 * x] on m[_, x]
      b = r + linear(a, w) + linear(exp(a), w)
      output b)");
  EXPECT_EQ(plan.wire_bytes, 2 * (world.size() - 1) * 16 * 8 * 4);
}

MESHFUSE_TEST(Propagation, ResolvesASumBeforeAFactorThatMayBeInfinite) {
  const Arrays inputs = {{"a", array_of(DType::F32, {1, 2}, {3, -1})},
                         {"r", array_of(DType::F32, {1}, {0})}};
  for (const std::string scaling : {"/ r", "* (1 / r)", "/ 0", "* inf"}) {
    const std::string text =
        "input a: f32[1, 2] on m[_, x]\ninput r: f32[1]\nb = sum(a, [1]) " + scaling + "\noutput b";
    EXPECT_THAT(elements_of(run_on(world, kLine + text, inputs).at("b")), ElementsAre(INFINITY));
  }
}

MESHFUSE_TEST(Propagation, ReducesOnlyThePartOfASumThatIsWanted) {
  if (world.size() % 2 != 0) GTEST_SKIP() << "it needs an even number of ranks";
  const std::string text =
      "mesh m = (y: 2, x: *)\ninput a: f32[8, 12] on m[_, _] partial(x)\noutput a on ";
  const int others = world.size() / 2 - 1;
  EXPECT_EQ(run_counted(world, text + "m[y, _]").wire_bytes, 2 * others * 96 * 4);
  EXPECT_EQ(run_counted(world, text + "m[y, x]").wire_bytes, others * 96 * 4);
  EXPECT_EQ(run_counted(world, text + "m[y, _] partial(x)").wire_bytes, 0);
}

// The bytes that an op on f32[12 * x, 5] moves, in rows, with both ends in blocks of rows.
int64_t rows_moved(const World& world, const std::string& expression) {
  return checked(world, formatted("input a: f32[12 * x, 5] on m[x, _]\nb = {}\n"
                                  "output b on m[x, _]",
                                  expression))
             .wire_bytes /
         20;
}

MESHFUSE_TEST(Resizes, MoveOnlyWhatChangesOwner) {
  const int ranks = world.size();
  const int seams = ranks - 1;
  EXPECT_EQ(rows_moved(world, "roll(a, 0, 2)"), ranks > 1 ? 2 * ranks : 0);
  EXPECT_EQ(rows_moved(world, "flip(a, 0)"), ranks / 2 * 2 * 12);
  EXPECT_EQ(rows_moved(world, "pad(a, 0, 1, -1)"), seams);
  EXPECT_EQ(rows_moved(world, "cat([slice(a, 0, 3, 1000), slice(a, 0, 0, 3)], 0)"),
            ranks > 1 ? 3 * ranks : 0);
  EXPECT_EQ(rows_moved(world, "pad(a, 0, 1, -1) - 2 * a + pad(a, 0, -1, 1)"), 2 * seams);
  EXPECT_EQ(rows_moved(world, "pad(slice(a, 0, 2, 1000) + slice(a, 0, 0, -2), 0, 1, 1)"),
            2 * seams);
  EXPECT_EQ(rows_moved(world, "roll(a, 0, 2) + roll(a, 0, 1) + roll(a, 0, -1) + roll(a, 0, -2)"),
            ranks > 1 ? 4 * ranks : 0);
  EXPECT_EQ(rows_moved(world,
                       "pad(slice(a, 0, 4, 1000) + slice(a, 0, 3, -1) + slice(a, 0, 2, -2) + "
                       "slice(a, 0, 1, -3) + slice(a, 0, 0, -4), 0, 2, 2)"),
            4 * seams);
  for (const char* op : {"slice(a, 0, 5, -2)", "slice(a, 0, 1, 1000, 3)", "pad(a, 0, 3, 4)"})
    layout_in_place(world, formatted("input a: f32[12 * x, 5] on m[x, _]\nb = {}", op));
}

MESHFUSE_TEST(Resizes, ReadTheirHaloWhereItArrives) {
  for (const char* stencil :
       {"roll(a, 0, 1) + roll(a, 0, -1) - a", "pad(a, 0, 2, -2) * pad(a, 0, -1, 1)"}) {
    const Explanation plan = checked(
        world,
        formatted("input a: f32[40 * x, 64] on m[x, _]\nb = {}\noutput b on m[x, _]", stencil));
    // Two ranks send each other both ends, which takes a kernel to pack them.
    const std::string packing = world.size() == 2 ? "(pointwise )?" : "";
    EXPECT_THAT(step_names(plan),
                ::testing::MatchesRegex(packing + if_sharded(world, "send_recv ") + "resize"));
    EXPECT_LE(plan.workspace_bytes, 4 * 64 * 4);
  }
}

MESHFUSE_TEST(Resizes, AlongTwoShardedDimensionsMoveOnlyEdges) {
  if (world.size() < 4) GTEST_SKIP() << "it needs four ranks";
  const Explanation plan = run_counted(world, R"(
      mesh m = (x: 2, y: 2)
      input a: f32[8, 8, 1] on m[x, y, _]
      b = roll(roll(a, 0, 1), 1, 1)
      output b on m[x, y, _])");
  EXPECT_LE(plan.wire_bytes, 4 * (4 + 4) * 4);
}

MESHFUSE_TEST(Lookups, NeverGatherATableThatIsShardedByRows) {
  for (const char* split : {"x", "x:cyclic(3)"}) {
    const Explanation plan =
        checked(world, formatted("input t: bf16[1001, 16] on m[{}, _]\ninput i: i64[3, 4]\n"
                                 "b = index_select(t, 0, i)\noutput b",
                                 split));
    EXPECT_EQ(plan.wire_bytes, 2 * (world.size() - 1) * 12 * 16 * 2);
  }
}

}  // namespace
}  // namespace meshfuse
