// Matrix products, alone and in tensor-parallel layers.
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

MESHFUSE_TEST(Matmul, GivesKnownValues) {
  const Arrays inputs = {{"a", iota_array(DType::F32, {2, 3})},
                         {"w", array_of(DType::F32, {2, 3}, {1, 0, -1, 2, 1, 0})},
                         {"c", array_of(DType::F32, {2}, {100, 200})}};
  const Arrays outputs = run_on(world, kLine + R"(
      input a: f32[2, 3] on m[_, x]
      input w: f32[2, 3] on m[_, x]
      input c: f32[2]
      y = linear(a, w, c)
      z = matmul(transpose(a, 0, 1), w)
      v = matmul(c, w)
      output y
      output z
      output v)",
                                inputs);
  EXPECT_THAT(elements_of(outputs.at("y")), ElementsAre(98, 201, 98, 210));
  EXPECT_THAT(elements_of(outputs.at("z")), ElementsAre(6, 3, 0, 9, 4, -1, 12, 5, -2));
  EXPECT_THAT(elements_of(outputs.at("v")), ElementsAre(500, 200, -100));
}

MESHFUSE_TEST(Matmul, CountsEachTermOnceWhateverTheShards) {
  const Arrays ones = {{"a", array_of(DType::F32, {9, 16}, {1})},
                       {"c", array_of(DType::F32, {16, 10}, {1})}};
  const std::string text =
      "input a: f32[9, 16] on m[_, x]\ninput c: f32[16, 10] on m[x, _]\nb = matmul(a, c)\noutput b";
  EXPECT_THAT(elements_of(run_on(world, kLine + text, ones).at("b")), ::testing::Each(16));
}

MESHFUSE_TEST(Matmul, TakesEveryType) {
  for (const char* type : {"i8", "i32", "f16", "bf16", "f32", "f64", "c64", "c128"}) {
    checked(world, formatted("input a: {0}[3, 7, 33] on m[_, _, x]\ninput w: {0}[9, 33]\n"
                             "input c: {0}[9]\nb = linear(a, w, c)\noutput b",
                             type));
  }
}

MESHFUSE_TEST(Matmul, ReadsAndWritesViewsWithNoCopy) {
  for (const char* statements : {
           "input a: f32[40, 24] order(1, 0)\ninput c: f32[24, 16]\nb = matmul(a, c)\noutput b",
           "input a: f32[40, 24]\ninput c: f32[24, 16]\nb = matmul(a, c)\noutput b order(1, 0)",
           "input a: bf16[5, 40, 24] padding(0, 1, 3)\ninput c: bf16[5, 16, 24] offset(1)\n"
           "b = matmul(a, transpose(c, 1, 2))\noutput b",
           "input a: f32[2, 40, 3, 24]\nq = permute(a, [0, 2, 1, 3])\n"
           "b = matmul(q, transpose(q, 2, 3))\noutput b",
           "input a: f32[4, 1, 9, 24]\ninput c: f32[3, 24, 5]\nb = matmul(a, c)\noutput b",
           "input a: f32[2, 40, 48]\ninput w: f32[16, 24]\ninput c: f32[16]\n"
           "b = linear(slice(a, 2, 24, 48), w, c)\noutput b",
       }) {
    EXPECT_EQ(step_names(checked(world, statements)), "matmul") << statements;
  }
}

MESHFUSE_TEST(Matmul, InF16WithNoPendingSumIsRoundedByTheLibrary) {
  const Plan plan = run_checked(
      world,
      kLine +
          "input a: f16[8 * x, 16] on m[x, _]\ninput w: f16[16, 24]\nb = matmul(a, w)\noutput b");
  EXPECT_EQ(step_names(plan.explain()), "matmul");
}

MESHFUSE_TEST(Linear, ByColumnsNeedsNoCollective) {
  const Explanation plan = checked(world, R"(
      input a: f32[2, 64, 48]
      input w: f32[48 * x, 48] on m[x, _]
      input c: f32[48 * x] on m[x]
      b = linear(a, w, c)
      output b)");
  EXPECT_EQ(step_names(plan), "matmul");
  EXPECT_EQ(layout_of(plan, "b"), "m[_, _, x]");
}

MESHFUSE_TEST(Linear, ByRowsEndsInOneCollective) {
  const std::string text = R"(
      input a: bf16[3, 5 * x, 7 * x] on m[_, _, x]
      input w: bf16[7, 7 * x] on m[_, x]
      input c: bf16[7]
      b = linear(a, w, c)
      output b )";
  EXPECT_EQ(collective_names(checked(world, text)), if_sharded(world, "all_reduce"));
  EXPECT_EQ(collective_names(checked(world, text + "on m[_, x, _]")),
            if_sharded(world, "reduce_scatter"));
}

MESHFUSE_TEST(Linear, SettlesAClashOfSplits) {
  checked(world, R"(
      input a: f32[2, 64, 48] on m[_, x, _]
      input w: f32[48, 48] on m[x, _]
      input c: f32[48] on m[x]
      b = linear(a, w, c)
      output b on m[_, x, _])");
}

std::string mlp(const char* tokens) {
  return formatted(R"(
      mesh m = (tp: *)
      input x: bf16[T, H] on m[{0}, _]
      input up: bf16[7 * H // 2, H] on m[tp, _]
      input down: bf16[H, 7 * H // 2] on m[_, tp]
      y = x + linear(gelu(linear(x, up)), down)
      output y on m[{0}, _])",
                   tokens);
}

MESHFUSE_TEST(Mlp, HasOneAllReduceOrItsTwoHalves) {
  for (const auto& [tokens, names] :
       {std::pair("_", "all_reduce"), std::pair("tp", "all_gather reduce_scatter")}) {
    run_checked(world, mlp(tokens), {{"T", 24}, {"H", 96}});
    const Explanation plan =
        explain_text(mlp(tokens), world.size(),
                     {{"T", 2048 / world.size() * world.size()}, {"H", 4096}}, world.rank());
    EXPECT_EQ(collective_names(plan), if_sharded(world, names));
  }
}

MESHFUSE_TEST(Mlp, ReducesOnlyOverItsOwnMeshAxis) {
  if (world.size() % 2 != 0) GTEST_SKIP() << "it needs an even number of ranks";
  const Explanation plan = run_counted(world, R"(
      mesh m = (y: *, x: 2)
      input a: f32[7 * y, 5, 3] on m[y, _, _]
      input up: f32[96, 3] on m[x, _]
      input down: f32[3, 96] on m[_, x]
      b = linear(gelu(linear(a, up)), down)
      output b)");
  EXPECT_EQ(collective_names(plan), "all_reduce");
  EXPECT_THAT(plan.values.at("b").local_shape, ElementsAre(7, 5, 3));
}

MESHFUSE_TEST(Attention, KeepsItsHeadsSplit) {
  const Explanation plan = checked(world, R"(
      input a: f32[2, 16, 8 * x]
      input w: f32[24 * x, 8 * x] on m[x, _]
      input o: f32[8 * x, 8 * x] on m[_, x]
      h = permute(reshape(linear(a, w) / 16, [2, 16, 2 * x, 12]), [0, 2, 1, 3])
      p = softmax(matmul(slice(h, 3, 0, 4), transpose(slice(h, 3, 4, 8), 2, 3)) / 2, 3)
      b = linear(reshape(transpose(matmul(p, slice(h, 3, 8, 12)), 1, 2), [2, 16, -1]), o)
      output b)");
  EXPECT_EQ(collective_names(plan), if_sharded(world, "all_reduce"));
  EXPECT_EQ(layout_of(plan, "p"), "m[_, x, _, _]");
}

}  // namespace
}  // namespace meshfuse
