#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

// Seeded elements are as large as 4, so the scale keeps the weights from being all or nothing.
const std::string kWithGradients = R"(
    loss = sum(y * g, [0, 1, 2, 3])
    dq = grad(loss, q)
    dk = grad(loss, k)
    dv = grad(loss, v)
    output y
    output dq
    output dk
    output dv)";

std::string heads(const std::string& queries, const std::string& keys, const std::string& options) {
  return formatted(
      "input q: {0}\ninput k: {1}\ninput v: {1}\ninput g: {0}\n"
      "y = attention(q, k, v, {2}){3}",
      queries, keys, options, kWithGradients);
}

MESHFUSE_TEST(Attention, AveragesTheKeysThatEachQuerySees) {
  const Arrays inputs = {{"q", array_of(DType::F32, {3, 2, 2, 1}, {0})},
                         {"v", array_of(DType::F32, {3, 1, 4, 1}, {2, 4, 6, 8})},
                         {"n", array_of(DType::I32, {3}, {1, 3, 9})}};
  const Arrays outputs = run_on(world, kLine + R"(
      input q: f32[3, 2, 2, 1] on m[_, x, _, _]
      input v: f32[3, 1, 4, 1]
      input n: i32[3]
      y = attention(q, v, v, causal=true, lengths=n)
      output y)",
                                inputs);
  EXPECT_THAT(elements_of(outputs.at("y")),
              ::testing::Pointwise(::testing::DoubleNear(1e-6),
                                   {0., 2., 0., 2., 3., 4., 3., 4., 4., 5., 4., 5.}));
}

MESHFUSE_TEST(Attention, KeepsSplitHeadsAndCopiesNothing) {
  for (const std::string order : {"", " order(0, 2, 1, 3)"}) {
    const std::string form = "bf16[B, 24, T, 64] on m[_, x, _, _]" + order;
    std::string text = kLine + heads(form, form, "true, 0.02");
    for (const std::string output : {"output y", "output dq", "output dk", "output dv"})
      text.insert(text.find(output) + output.size(), order);
    run_checked(world, text, {{"B", 2}, {"T", world.device() == "cuda" ? 200 : 5}});
    EXPECT_EQ(step_names(explain_text(text, world.size(), {{"B", 2}, {"T", 1024}})),
              "attention attention_grad");
  }
}

MESHFUSE_TEST(Attention, TakesGroupsLengthsAndAnySplit) {
  const std::string lengths = "lengths=iota([3], 0, i64) * 9 + 2";
  for (const std::string type : {"f32", "f16"}) {
    checked(world, heads(type + "[3, 9, 5, 8] on m[_, x, _, _]",
                         type + "[3, 3, 17, 8] on m[_, x, _, _]", "true, 0.1, " + lengths));
    checked(world, heads(type + "[3, 4, 1, 8] on m[_, x, _, _]", type + "[3, 1, 17, 8]",
                         "true, 0.1, " + lengths));
    checked(world, heads(type + "[3, 2, 7, 16] on m[x, _, _, _]",
                         type + "[3, 2, 4, 16] order(3, 2, 1, 0)", "false, -0.05"));
    checked(world, heads(type + "[1, 8, 9, 8] on m[_, _, x, _]",
                         type + "[1, 4, 6, 8] on m[_, _, x, _]", "true, 0.1"));
  }
  checked(world, heads("f32[2, 2, 3, 4] on m[_, x, _, _]", "f32[2, 2, 0, 4]", "true"));
  checked(world,
          "input q: f32[1, 2, 2, 0] on m[_, _, _, x]\ninput v: f32[1, 2, 2, 3] on m[_, x, _, _]\ny "
          "= attention(q, q, v)\noutput y");
  checked(world,
          "input q: bf16[3, 6, 50, 8] on m[_, x, _, _]\ninput k: bf16[3, 2, 70, 8]\ny = "
          "attention(q, k, k, scale=full([], 10.3, f32))\noutput y");
}

MESHFUSE_TEST(Attention, ReplicatesKeyHeadsOverASecondAxis) {
  if (world.size() % 2 != 0) GTEST_SKIP() << "needs an even number of ranks";
  const std::string text =
      "mesh m = (kv: 2, share: *)\n" + heads("bf16[1, 16, T, 8] on m[_, kv*share, _, _]",
                                             "bf16[1, 2, T, 8] on m[_, kv, _, _]", "true, 0.1");
  run_checked(world, text, {{"T", 6}});
  EXPECT_EQ(collective_names(explain_text(text, world.size(), {{"T", 32768}})),
            world.size() > 2 ? "all_reduce" : "");
}

MESHFUSE_TEST(Attention, WorksInBlocksOfQueries) {
  if (world.size() > 1) GTEST_SKIP() << "one rank's work";
  checked(world, heads("f32[1, 2, 1500, 1]", "f32[1, 1, 1600, 1]", "true, 0.1"));
  const auto workspace = [](int64_t tokens) {
    return explain_text(heads("f32[1, 32, T, 8]", "f32[1, 8, T, 8]", "true"), 1, {{"T", tokens}})
        .workspace_bytes;
  };
  EXPECT_LT(workspace(8192), workspace(4096) * 2.2);
}

TEST(Attention, NamesShapesThatDoNotFit) {
  EXPECT_THAT(error_of([] { Fusion::parse(heads("f32[1, 3, 2, 4]", "f32[1, 2, 2, 4]", "true")); }),
              HasSubstr("attention: q [1, 3, 2, 4], k [1, 2, 2, 4] and v [1, 2, 2, 4]: the query "
                        "heads are no multiple"));
}

}  // namespace
}  // namespace meshfuse
