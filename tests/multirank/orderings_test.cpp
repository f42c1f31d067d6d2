// Running sums and the largest elements.
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

MESHFUSE_TEST(Orderings, GiveKnownValues) {
  const Arrays outputs =
      run_on(world, kLine + R"(
      input a: f32[7] on m[x]
      values = topk(a, 0, 5)
      places = argtopk(a, 0, 7)
      sums = cumsum(slice(a, 0, 0, 4), 0)
      back = cumsum(slice(a, 0, 0, 4), 0, reverse=true)
      output values
      output places
      output sums
      output back)",
             {{"a", array_of(DType::F32, {7}, {2, 5, -1, 5, -HUGE_VAL, NAN, 0})}});
  EXPECT_THAT(elements_of(outputs.at("values")), ElementsAre(::testing::IsNan(), 5, 5, 2, 0));
  EXPECT_THAT(elements_of(outputs.at("places")), ElementsAre(5, 1, 3, 0, 6, 2, 4));
  EXPECT_THAT(elements_of(outputs.at("sums")), ElementsAre(2, 7, 6, 11));
  EXPECT_THAT(elements_of(outputs.at("back")), ElementsAre(11, 9, 4, 5));
}

MESHFUSE_TEST(Orderings, TakeAnyDimensionAndSplit) {
  for (const char* input : {"i8[37, 3] on m[x, _]", "bf16[300, 2] on m[x:cyclic(4), _]",
                            "f64[20, 5] on m[_, x]", "bool[5, 0] on m[x, _]"}) {
    checked(world,
            formatted("input a: {}\nb = topk(a, 0, 5)\nc = argtopk(a, 0, 5)\nd = cumsum(a, 0)\n"
                      "e = cumsum(a, 0, true)\noutput b\noutput c\noutput d\noutput e",
                      input));
  }
}

MESHFUSE_TEST(Orderings, PickFromLongLinesWithManyEquals) {
  checked(world, "input a: i16[6, 5003] on m[_, x]\nb = argtopk(a, 1, 40)\noutput b");
  if (world.size() == 1) checked(world, "input a: i16[800, 150]\nb = argtopk(a, 1, 149)\noutput b");
}

MESHFUSE_TEST(Orderings, MoveOnlyCandidatesOfAShardedVocabulary) {
  const Explanation plan = checked(world,
                                   "input a: f32[2, 1001] on m[_, x]\nb = topk(a, 1, 3)\n"
                                   "c = argtopk(a, 1, 3)\noutput b\noutput c");
  EXPECT_EQ(collective_names(plan), if_sharded(world, "all_gather"));
  EXPECT_EQ(plan.wire_bytes, world.size() * (world.size() - 1) * 2 * 3 * (4 + 8));
}

}  // namespace
}  // namespace meshfuse
