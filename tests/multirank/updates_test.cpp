// Updates, and outputs that go into inputs.

#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

MESHFUSE_TEST(Updates, GiveWhatNumPyGives) {
  const Arrays outputs = run_on(world, kLine + R"(input a: i32[3, 4] on m[_, x]
      input i: i64[4]
      input j: i32[4]
      input s: i32[]
      both = index_put(a, [i, j], iota([4], 0, i32) + 20)
      rows = index_put(a, [slice(i, 0, 0, 2)], 7)
      columns = update_slice(a, full([3, 2], 9, i32), 1, s)
      last = update_slice(a, slice(a, 0, 0, 1), 0, -1)
      output both
      output rows
      output columns
      output last)",
                                {{"a", iota_array(DType::I32, {3, 4})},
                                 {"i", array_of(DType::I64, {4}, {0, -1, 2, 1})},
                                 {"j", array_of(DType::I32, {4}, {1, 3, -1, 0})},
                                 {"s", array_of(DType::I32, {}, {1})}});
  EXPECT_THAT(elements_of(outputs.at("both")), ElementsAre(0, 20, 2, 3, 23, 5, 6, 7, 8, 9, 10, 22));
  EXPECT_THAT(elements_of(outputs.at("rows")), ElementsAre(7, 7, 7, 7, 4, 5, 6, 7, 7, 7, 7, 7));
  EXPECT_THAT(elements_of(outputs.at("columns")), ElementsAre(0, 9, 9, 3, 4, 9, 9, 7, 8, 9, 9, 11));
  EXPECT_THAT(elements_of(outputs.at("last")), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3));
}

MESHFUSE_TEST(Updates, TheLastOfRepeatedIdsCounts) {
  for (const int count : {1, 50, 5000}) {
    run_checked(world, kLine + R"(input a: bf16[37, 9] on m[x:cyclic(3), _]
        input i: i32[K] on m[x]
        input b: bf16[K, 9]
        c = index_put(a, [i], b)
        output c into a)",
                {{"K", count}});
  }
}

MESHFUSE_TEST(Updates, InPlaceTheyWriteOnlyWhatChanges) {
  const Fusion fusion = Fusion::parse(kLine + R"(input cache: bf16[2, 8, 512, 64] on m[_, x, _, _]
      input k: bf16[2, 8, 1, 64] on m[_, x, _, _]
      scalar position: i32
      next = update_slice(cache, k * 2, 2, position)
      output next into cache)");
  const Plan plan = Program(fusion, world).prepare();
  const Tensors inputs = testing::seeded_inputs(world, plan);
  const Counters before = world.counters();
  for (const int64_t position : {0, 17, 511}) {
    EXPECT_EQ(
        testing::run_checked(fusion, plan, inputs, {{"position", position}}).at("next").data(),
        inputs.at("cache").data());
  }
  EXPECT_EQ(world.counters().compiles, before.compiles);
  EXPECT_EQ(plan.workspace_bytes(), 0);
  const Explanation explanation = plan.explain();
  EXPECT_LE(explanation.steps.size(), 1U);
  for (const Explanation::Step& step : explanation.steps)
    EXPECT_LE(step.blocks * step.threads, 256);
}

MESHFUSE_TEST(Updates, ABadPositionIsAnErrorAndChangesNothing) {
  const Array old = iota_array(DType::F32, {8, 3});
  for (const auto& [update, error] :
       {std::pair("update_slice(a, full([2, 3], 1, f32), 0, s)",
                  "update_slice: start 7 is out of range: b fits from 0 to 6"),
        std::pair("update_slice(a, full([2, 3], 1, f32), 0, s - 8)",
                  "update_slice: start -1 is out of range: b fits from 0 to 6"),
        std::pair("index_put(a, [s - 7, s], 1)",
                  "index_put: id 7 is out of range for a dimension of size 3")}) {
    const Plan plan =
        Program(Fusion::parse(formatted(
                    "{}input a: f32[8, 3] on m[x, _]\nscalar s: i64\nb = {}\noutput b into a",
                    kLine, update)),
                world)
            .prepare();
    const Tensor a = shard(old, plan.inputs().at("a").layout, world);
    plan.run({{"a", a}}, {{"s", int64_t{7}}});
    EXPECT_THAT(error_of([&] { world.barrier(); }), HasSubstr(error));
    testing::expect_close(a, old);
  }
  EXPECT_THAT(error_of([] {
                Fusion::parse("input a: f32[8]\nb = update_slice(a, slice(a, 0, 0, 3), 0, 6)");
              }),
              HasSubstr("update_slice: 3 elements from 6 on do not fit in dimension 0 of [8]"));
}

MESHFUSE_TEST(Into, IsAsIfAllInputsWereReadFirst) {
  for (const char* statements :
       {"b = transpose(a, 0, 1)\noutput b into a", "b = flip(a, 1)\noutput b into a",
        "b = a + roll(a, 0, 1)\noutput b into a", "b = matmul(a, c)\noutput b into a",
        "output a into c\noutput c into a",
        "b = a * 2\nd = sum(a, [0]) + a\noutput b into a\noutput d",
        "b = reshape(cast(a, bf16), [-1])\noutput b on m[x] into a", "output a on m[_, x] into a",
        "b = update_slice(a, slice(a, 1, 0, 20), 1, 3)\noutput b into a",
        ("b = update_slice(a, slice(c, 1, 0, 20), 1, 3)\nd = b - a\noutput b into a\noutput d into "
         "c")}) {
    run_checked(
        world,
        kLine +
            "input a: f32[24 * x, 24 * x] on m[x, _]\ninput c: f32[24 * x, 24 * x] on m[x, _]\n" +
            statements);
  }
}

MESHFUSE_TEST(Into, AllowsForTilesThatOverlap) {
  run_checked(
      world,
      "input a: f32[333, 333]\nb = a * 3\nc = transpose(a, 0, 1)\noutput b into a\noutput c");
}

MESHFUSE_TEST(Into, NeedsNoScratchWhereEachElementIsReadAndThenWritten) {
  const std::string text = kLine + R"(input a: bf16[2 * x, N] on m[x, _]
      input r: bf16[2 * x, N] on m[x, _] padding(0, 8)
      h = a + r
      y = rms_norm(h, 1, 1e-5)
      output h into r
      output y into a)";
  EXPECT_EQ(run_checked(world, text, {{"N", 4096}}).workspace_bytes(), 0);
  for (const int length : {40'000, 600'001}) run_checked(world, text, {{"N", length}});
}

MESHFUSE_TEST(Into, RefusesWhatCannotBe) {
  if (world.size() > 1) GTEST_SKIP() << "it would stop a world of several ranks";
  const auto error = [&](const std::string& statements) {
    return error_of([&] { run_checked(world, "input a: f32[4, 4]\nb = -a\n" + statements); });
  };
  EXPECT_THAT(error("output b into b"), HasSubstr("output b cannot go into b, which is no input"));
  EXPECT_THAT(error("output b into a\noutput a into a"),
              HasSubstr("outputs b and a both go into a"));
  EXPECT_THAT(
      error_of([&] {
        run_on(world, "input a: f32[4, 4]\nc = cast(a, f64)\noutput c into a",
               {{"a", iota_array(DType::F32, {4, 4})}});
      }),
      HasSubstr(
          "output c cannot go into input a: it takes 128 bytes on rank 0, and the input has 64"));
  EXPECT_THAT(error("input e: f32[4, 4] strides(0, 1)\noutput b into e"),
              HasSubstr("make its elements overlap"));
  Plan plan =
      Program(
          Fusion::parse("input a: f32[4]\ninput c: f32[4]\nb = a + flip(c, 0)\noutput b into a"),
          world)
          .prepare();
  const Tensor a = testing::seeded_inputs(world, plan).at("a");
  EXPECT_EQ(error_of([&] { plan.run({{"a", a}, {"c", a}}); }),
            "b is written, but overlaps c in memory");
  EXPECT_EQ(error_of([&] { plan.bind_output("b", a); }),
            "output b goes into input a, so it cannot be bound");
}

}  // namespace
}  // namespace meshfuse
