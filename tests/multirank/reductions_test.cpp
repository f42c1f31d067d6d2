// Reductions and normalizations over meshes: what they give, and what they move.
#include "base/text.h"
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

using Values = std::vector<double>;

Values result_of(const World& world, const std::string& statements, const Array& a) {
  return elements_of(run_on(world, kLine + statements + "\noutput b", {{"a", a}}).at("b"));
}

MESHFUSE_TEST(Reductions, CommunicateOnlyOverAShardedDimension) {
  const std::string input = "input a: bf16[3 * x, 5, 6] on m[x, _, _]\n";
  const Explanation plan = checked(
      world, input + "f = cast(a, f32)\nb = sum(f, [0])\nc = sum(f, [1])\noutput b\noutput c");
  EXPECT_EQ(collective_names(plan), if_sharded(world, "all_reduce"));
  EXPECT_EQ(plan.wire_bytes, 2 * (world.size() - 1) * 30 * 4);
  EXPECT_EQ(layout_of(plan, "c"), "m[x, _]");

  const Explanation scaled = checked(
      world, "input a: f32[2, 3 * x, 5, 5] on m[_, x, _, _]\nb = a / sum(a, [-1], true)\noutput b");
  EXPECT_EQ(step_names(scaled), "normalization");
  EXPECT_EQ(layout_of(scaled, "b"), "m[_, x, _, _]");

  const Explanation moments = checked(world,
                                      "input a: f32[1, 8 * x, 12288] on m[_, x, _]\n"
                                      "v = var(a, [2])\nu = mean(a, [2])\noutput v\noutput u");
  EXPECT_EQ(step_names(moments), "normalization");
  EXPECT_EQ(layout_of(moments, "v"), "m[_, x]");
  EXPECT_EQ(layout_of(moments, "u"), "m[_, x]");
}

MESHFUSE_TEST(Reductions, GiveEveryReplicaAllOfALayerNorm) {
  const Explanation plan = checked(world, R"(
      input a: f32[16, 32, 256]
      input w: f32[256]
      y = layer_norm(a, w, w, 1e-5)
      u = mean(a, [2])
      r = rsqrt(var(a, [2]) + 1e-5)
      output y
      output u
      output r)");
  EXPECT_EQ(step_names(plan), "normalization");
  EXPECT_THAT(plan.values.at("r").local_shape, ElementsAre(16, 32));
}

MESHFUSE_TEST(Reductions, FuseViewsAndLookups) {
  std::string text;
  for (const char* name : {"q", "k", "v"})
    text += formatted("input {}: bf16[1, 200, 12 * x, 8] on m[_, _, x, _]\n", name);
  const Explanation joined = checked(
      world,
      text + "b = sum(cast(reshape(cat([q, k, v], 3), [1, 200, -1]), f32), [0, 1])\noutput b");
  ASSERT_EQ(step_names(joined), "reduction");
  EXPECT_EQ(joined.steps[0].vector.at("k"), 8);
  EXPECT_THAT(joined.values.at("b").local_shape, ElementsAre(288));

  const Explanation looked_up = checked(world, R"(
      input t: f32[1023, 128]
      input i: i64[1138]
      input w: f32[1138, 128]
      b = sum(index_select(t, 0, i) * w + 17, [1])
      output b)");
  ASSERT_EQ(step_names(looked_up), "reduction");
  EXPECT_EQ(looked_up.steps[0].vector.at("t"), 4);
}

MESHFUSE_TEST(Reductions, StayWithinTheGroupsOfTheirAxis) {
  if (world.size() % 2 != 0) GTEST_SKIP() << "it needs an even number of ranks";
  const Explanation plan =
      run_checked(
          world,
          "mesh m = (y: *, x: 2)\ninput a: f32[2 * y, 6] on m[y, x]\nb = sum(a, [1])\noutput b")
          .explain();
  EXPECT_EQ(collective_names(plan), "all_reduce");
  EXPECT_EQ(layout_of(plan, "b"), "m[y]");
  EXPECT_EQ(plan.wire_bytes, world.size() * 2 * 4);
}

MESHFUSE_TEST(Reductions, ScatterOrGoToOneRankWhereThatIsAllThatIsWanted) {
  const int ranks = world.size();
  const int64_t before = world.counters().wire_bytes;
  const Explanation scattered = checked(world,
                                        "input a: f32[x, x, 4] on m[x, _, _]\n"
                                        "s = sum(a, [0]) on m[x, _]\nb = s + size(a, 1)\noutput b");
  EXPECT_EQ(collective_names(scattered), if_sharded(world, "reduce_scatter"));
  EXPECT_EQ(scattered.wire_bytes, (ranks - 1) * ranks * 16);
  EXPECT_EQ(world.counters().wire_bytes - before, (ranks - 1) * 16);

  const Explanation strided =
      checked(world,
              "input a: f32[5, 3 * x, 7 * x] on m[_, x, _] padding(0, 1, 2)\n"
              "b = sum(a, [1])\noutput b on m[_, x]");
  EXPECT_EQ(step_names(strided), "reduction" + if_sharded(world, " reduce_scatter"));

  const Explanation rooted = checked(
      world, "mesh r = (i: 1)\ninput a: f32[x, 4] on m[x, _]\nb = sum(a, [0])\noutput b on r[_]");
  EXPECT_EQ(collective_names(rooted), if_sharded(world, "reduce"));
}

MESHFUSE_TEST(Reductions, NeverGatherAShardedRow) {
  for (const char* op : {"softmax(a, 1)", "log_softmax(a, 1)", "var(a, [1])", "argmax(a, 1)",
                         "cross_entropy(a, i)", "layer_norm(a, 1, 0, 1e-5)"}) {
    for (const char* split : {"x", "x:cyclic(3)"}) {
      const Explanation plan = checked(
          world, formatted("input a: f32[6, 2001] on m[_, {}]\ninput i: i64[6]\nb = {}\noutput b",
                           split, op));
      EXPECT_LE(plan.wire_bytes, 3 * 2 * (world.size() - 1) * 6 * 4) << op;
    }
  }
}

MESHFUSE_TEST(Reductions, ResolveAPendingSumBeforeWhatIsNotLinear) {
  EXPECT_EQ(result_of(world, "input a: f32[10, 1] on m[x, _]\nb = sum(a, [0, 1]) + 10",
                      iota_array(DType::F32, {10, 1})),
            Values{55});
  EXPECT_EQ(result_of(world, "input a: f32[2] on m[x]\nb = cast(sum(a, [0]), i32)",
                      array_of(DType::F32, {2}, {0.5, 0.75})),
            Values{1});
}

MESHFUSE_TEST(Reductions, CountGloballyWhateverTheShards) {
  const std::string mean = "input a: f32[R, 4] on m[x, _]\nb = mean(a, [0, 1])";
  EXPECT_EQ(result_of(world, mean, iota_array(DType::F32, {3, 4})), Values{5.5});
  EXPECT_EQ(result_of(world, mean, iota_array(DType::F32, {1, 4})), Values{1.5});

  const Array a = array_of(DType::F32, {2, 4}, {9, 1, 3, 8, 2, 0, 7, 7});
  const std::string input = "input a: f32[2, 4] on m[_, x]\n";
  EXPECT_EQ(result_of(world, input + "b = max(a, [1])", a), (Values{9, 7}));
  EXPECT_EQ(result_of(world, input + "b = max(-a - 1, [1])", a), (Values{-2, -1}));
  EXPECT_EQ(result_of(world, input + "b = argmax(a, 1)", a), (Values{0, 2}));
  EXPECT_EQ(result_of(world, input + "b = argmin(a, 1)", a), (Values{1, 1}));
  EXPECT_EQ(result_of(world, input + "b = prod(a + 1, [1])", a), (Values{720, 192}));
}

MESHFUSE_TEST(Reductions, OfFewTermsOnEachRankWaitForAllTheirOperands) {
  checked(world, R"(
      input a: f32[2, 8] on m[x, _] order(1, 0)
      input c: f32[2, 8] on m[_, x]
      d = copy(exp(c)) on m[x, _]
      e = cat([a, d], 0) on m[x, _]
      b = sum(e, [0])
      output b)");
}

MESHFUSE_TEST(PartialValues, AreTheSumOfWhatTheRanksHold) {
  const Fusion fusion = Fusion::parse(kLine +
                                      "input a: f32[2, 3] on m[_, _] partial(x)\n"
                                      "b = transpose(a, 0, 1)\noutput b on m[_, _]");
  const Plan plan = Program(fusion, world).prepare();
  const Tensor a(world, plan.inputs().at("a"));
  a.write([&](int64_t position, int64_t count, std::byte* elements) {
    for (int64_t i = 0; i < count; ++i)
      reinterpret_cast<float*>(elements)[i] =
          static_cast<float>((world.rank() + 1) * (position + i));
  });
  const double k = world.size() * (world.size() + 1) / 2.0;
  EXPECT_EQ(elements_of(unshard(plan.run({{"a", a}}).at("b"))),
            (Values{0, 3 * k, k, 4 * k, 2 * k, 5 * k}));
  EXPECT_EQ(elements_of(unshard(a)), (Values{0, k, 2 * k, 3 * k, 4 * k, 5 * k}));
}

MESHFUSE_TEST(PartialValues, CanBeDeliveredWithNoCommunication) {
  const Explanation plan = checked(world, R"(
      input a: f32[4 * x, 5] on m[x, _]
      input w: f32[5]
      b = sum(a, [0])
      output b on m[_] partial(x)
      output w on m[_] partial(x))");
  EXPECT_EQ(plan.wire_bytes, 0);
}

MESHFUSE_TEST(Reductions, GiveReplicasTheSameBitsWhateverTheirViews) {
  const Fusion fusion = Fusion::parse(
      kLine + "input a: f32[40, 1001]\nb = sum(a, [1])\nc = softmax(a, 0)\noutput b\noutput c");
  Program program(fusion, world);
  const Mesh mesh("m", {{"x", world.size()}});
  const Tensor dense = testing::seeded(world, {DType::F32, {40, 1001}, on(mesh, "[_, _]")}, "a");
  const Array whole = unshard(dense);
  const Tensors first = program({{"a", dense}});
  const std::vector<std::string> views = {"order(1, 0)", "offset(1)", "padding(0, 2)"};
  const Tensor own = shard(whole, on(mesh, "[_, _] " + views[world.rank() % 3]), world);
  const Tensors second = program({{"a", own}});
  // One rank has no replica to agree with, and takes the schedule that suits its strides.
  const testing::Tolerance allowed =
      world.size() > 1 ? testing::kSameBits : testing::Tolerance{1e-4, 1e-4};
  for (const char* name : {"b", "c"})
    testing::expect_close(second.at(name), unshard(first.at(name)), allowed);
}

MESHFUSE_TEST(IndexAdd, AddsRepeatedIdsInOrder) {
  const Arrays inputs = {{"a", iota_array(DType::F32, {3, 2})},
                         {"i", array_of(DType::I64, {4}, {2, 0, -1, 2})},
                         {"u", array_of(DType::F32, {4, 2}, {1, 2, 10, 20, 100, 200, 1000, 2000})}};
  for (const char* split : {"_, _", "x, _", "_, x"}) {
    const std::string text = formatted(
        "input a: f32[3, 2] on m[{0}]\ninput i: i64[4]\ninput u: f32[4, 2] on m[{0}]\n"
        "b = index_add(a, 0, i, u)\noutput b",
        split);
    EXPECT_EQ(elements_of(run_on(world, kLine + text, inputs).at("b")),
              (Values{10, 21, 2, 3, 1105, 2207}));
  }
  checked(world,
          "input a: i32[9]\ninput i: i32[30, 100] on m[x, _]\nb = index_add(a, 0, i, 1)\noutput b");
  checked(world,
          "input a: bf16[3, 700, 8]\ninput i: i64[900]\ninput u: bf16[3, 900, 8]\n"
          "b = index_add(a, 1, i, u)\noutput b");
}

MESHFUSE_TEST(IndexAdd, TakesOneIdWithNoDimensions) {
  run_checked(world, kLine + R"(input a: f32[5, 4 * x] on m[_, x]
      input i: i64[]
      input t: f32[4 * x] on m[x]
      b = index_add(a, 0, i, t)
      output b)");
}

MESHFUSE_TEST(Reductions, FindTheFirstExtremeInOnePass) {
  // With the most elements that keys of 32 bits have places for.
  const std::tuple<DType, double, double, int64_t> cases[] = {
      {DType::I8, -128, 127, 99},
      {DType::U8, 0, 255, 99},
      {DType::I16, -32768, 32767, 65536},
      {DType::I32, INT32_MIN, INT32_MAX, 99},
      {DType::BF16, -0x1p-133, HUGE_VAL, 65536},
      {DType::F16, 0x1.ffcp-1, 0x1.004p0, 8192},
      {DType::F8E4M3, -448, 1.125, 99},
      {DType::F32, -HUGE_VAL, 0x1.000002p0, 99}};
  for (const auto& [type, least, most, places] : cases) {
    for (const int64_t length : {int64_t{7}, places, places + 1}) {
      const Array a = array_of(type, {length}, {1});
      for (const int64_t last : {length - 1, length - 3}) {
        a.set(last, most);
        a.set(last - 1, least);
      }
      const std::string text = formatted(
          "{}input a: {}[{}] on m[x:cyclic(2)]\nb = argmax(a, 0)\nc = argmin(a, 0)\noutput "
          "b\noutput c",
          kLine, name_of(type), length);
      const Arrays results = run_on(world, text, {{"a", a}});
      EXPECT_THAT(elements_of(results.at("b")), ElementsAre(length - 3));
      EXPECT_THAT(elements_of(results.at("c")), ElementsAre(length - 4));
      EXPECT_THAT(step_names(explain_text(text)), Not(HasSubstr("normalization")));
    }
  }
}

MESHFUSE_TEST(Reductions, SumNarrowIntegersPastThirtyTwoBits) {
  for (const int64_t length : {32768, 70000}) {
    const std::string text =
        formatted("{}input a: i16[2, {}] on m[x, _]\nb = sum(a, [1])\noutput b", kLine, length);
    const Arrays results =
        run_on(world, text, {{"a", array_of(DType::I16, {2, length}, {-32768})}});
    EXPECT_THAT(elements_of(results.at("b")), ElementsAre(-32768 * length, -32768 * length));
  }
}

MESHFUSE_TEST(Reductions, ReportABadId) {
  const Arrays inputs = {{"a", iota_array(DType::F32, {2, 5})},
                         {"i", array_of(DType::I64, {2}, {1, 7})}};
  const auto error = [&](const std::string& call) {
    return error_of([&] {
      run_on(world,
             kLine + "input a: f32[2, 5] on m[_, x]\ninput i: i64[2]\nb = " + call + "\noutput b",
             inputs);
    });
  };
  EXPECT_THAT(error("cross_entropy(a, i)"),
              HasSubstr("cross_entropy: id 7 is out of range for a dimension of size 5"));
  EXPECT_THAT(error("index_add(a, 0, i, a)"),
              HasSubstr("index_add: id 7 is out of range for a dimension of size 2"));
}

}  // namespace
}  // namespace meshfuse
