// Each way to run through rows, and what the arithmetic gives.
#include <cmath>

#include "base/text.h"
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

using ::testing::DoubleNear;
using ::testing::IsNan;
using Values = std::vector<double>;

// `a` is sharded along its rows' length.
Values of_rows(const World& world, const std::string& call, const Array& a) {
  const std::string text =
      formatted("input a: {}[R, N] on m[_, x]\nb = {}\noutput b", name_of(a.type()), call);
  return elements_of(run_on(world, kLine + text, {{"a", a}}).at("b"));
}

MESHFUSE_TEST(Rows, AreKeptWhereTheyFitAndStayVectorized) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  const std::vector<std::pair<Numbers, std::string>> cases = {
      {{700, 8}, "1 thread for each row; it is kept in registers"},
      {{9, 4096}, "kept in registers"},
      {{9, 1023}, "kept in registers; each row is aligned"},
      {{70, 20001}, "for each row; it is kept in shared memory; each row is aligned"},
      {{3, 50257}, "blocks of a cluster"},
      {{2, 300001}, "blocks of a cluster; it is kept in shared memory"}};
  for (const auto& [shape, way] : cases) {
    for (const char* op : {"softmax(a, 1)", "layer_norm(a, w, w, 1e-5)"}) {
      const Explanation plan =
          run_checked(world, formatted("input a: bf16{}\ninput w: bf16[{}]\nb = {}\noutput b",
                                       bracketed(shape), shape[1], op))
              .explain();
      ASSERT_EQ(step_names(plan), "normalization") << bracketed(shape);
      EXPECT_THAT(plan.steps[0].reason, HasSubstr(way));
      const bool has_odd_weights = shape[1] % 2 == 1 && plan.steps[0].vector.contains("w");
      for (const char* name : {"a", "b"})
        EXPECT_EQ(plan.steps[0].vector.at(name), has_odd_weights ? 4 : 8) << name;
    }
  }
}

MESHFUSE_TEST(Rows, ThatAreLookedUpOrResizedAreKeptToo) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  for (const auto& [type, call] : {std::pair("bf16", "index_select(a, 0, ids)"),
                                   {"bf16", "pad(a, 1, 3, 40, 2)"},
                                   {"i8", "slice(a, 1, 5, 70001)"},
                                   {"f32", "roll(a, 1, 777)"},
                                   {"f32", "cat([a, -a], 1)"}}) {
    const Explanation plan =
        run_checked(
            world,
            formatted("input a: {}[3, 70001]\ninput ids: i64[2]\nb = softmax({}, 1)\noutput b",
                      type, call))
            .explain();
    EXPECT_THAT(plan.steps.at(0).reason, HasSubstr("kept in shared memory")) << call;
  }
}

MESHFUSE_TEST(Rows, TooLongToKeepTakeTwoPasses) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  for (const char* op : {"softmax(a, 1)", "layer_norm(a, 2, 1, 1e-5)", "rms_norm(a, 2, 1e-5)"}) {
    const Explanation plan =
        run_checked(world, formatted("input a: f32[2, 500001]\nb = {}\noutput b", op)).explain();
    EXPECT_EQ(
        std::ranges::count_if(
            plan.steps, [](const Explanation::Step& step) { return step.vector.contains("a"); }),
        2)
        << op;
  }
}

MESHFUSE_TEST(Rows, AreReducedAlongAnyDimensions) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  for (const char* statements :
       {"bf16[20000, 40]\nb = sum(a, [0])", "bf16[3000, 1001]\nb = max(a, [0])",
        "f32[20000, 40]\nb = var(a, [0])", "bf16[3000, 200]\nb = softmax(a, 0)",
        "i8[1000003]\nb = sum(a, [0])", "f64[400003]\nb = argmin(a, 0)",
        "f32[30, 7, 1000]\nb = a - mean(a, [0, 2], true)", "c64[40, 50, 3]\nb = sum(a, [1])",
        "bool[90, 300]\nb = min(a, [1])", "f32[33, 500] order(1, 0)\nb = log_softmax(a, 1)"})
    run_checked(world, formatted("input a: {}\noutput b", statements));
}

MESHFUSE_TEST(Rows, ThatAUserPicksAreNormalizedInItsKernel) {
  const std::string inputs = kLine + R"(input a: f32[x, 40, 301] on m[x, _, _]
      input c: f32[x, 5, 301] on m[x, _, _]
      input ids: i64[N]
      b = )";
  const auto steps_for = [&](const std::string& call, int ids) {
    return step_names(run_checked(world, inputs + call + "\noutput b", {{"N", ids}}).explain());
  };
  for (const char* call :
       {"slice(softmax(a, 2), 1, 3, 33)", "flip(softmax(a, 2), 1)", "cat([c, softmax(a, 2)], 1)",
        "roll(layer_norm(a, 2, 1, 1e-5), 1, 7)", "index_select(softmax(a, 2), 1, ids)"})
    EXPECT_EQ(steps_for(call, 9), "normalization") << call;
  // Each row would be reduced many times.
  EXPECT_EQ(steps_for("index_select(softmax(a, 2), 1, ids)", 200), "normalization pointwise");
}

MESHFUSE_TEST(Rows, HaveTheSameBitsInEveryKernelThatNeedsThem) {
  for (const std::string norm : {"softmax(a, 1)", "layer_norm(a, 2, 1, 1e-5)"}) {
    const std::string start = kLine + "input a: f32[64 * x, 301] on m[x, _]\ns = " + norm + "\n";
    for (const char* ending : {R"(top = max(s, [1], true)
                                  schedule top: cut()
                                  b = max(eq(s, top), [1]))",
                               R"(u = flip(s, 0)
                                  t = copy(s)
                                  schedule u: cut()
                                  schedule t: cut()
                                  b = min(eq(u, flip(t, 0)), [1]))"}) {
      const Fusion fusion = Fusion::parse(start + ending + "\noutput b");
      const Plan plan = Program(fusion, world).prepare();
      testing::expect_close(plan.run(testing::seeded_inputs(world, plan)).at("b"),
                            array_of(DType::Bool, {64 * world.size()}, {1}));
    }
  }
  // One use is sent to other ranks, from replicas or through a resize.
  for (const char* statements : {R"(input a: f32[24, 77] on m[_, _]
                                    s = layer_norm(a, 2, 1, 1e-5)
                                    u = transpose(s, 0, 1)
                                    v = transpose(s, 0, 1) on m[_, _]
                                    schedule u: cut()
                                    schedule v: cut()
                                    b = ne(transpose(u, 0, 1), transpose(v, 0, 1))
                                    output b on m[x:cyclic(2), _])",
                                 R"(input a: f64[64, 1001] on m[x:cyclic(2), _]
                                    s = rms_norm(a, 1, 1e-5)
                                    u = cat([s, s], 0) on m[x, _]
                                    schedule u: cut()
                                    b = ne(slice(u, 0, 0, 64), copy(s))
                                    output b on m[_, _])"})
    run_checked(world, kLine + statements);
  run_checked(world, R"(input a: f32[16, 33]
      f = flip(max(softmax(a, 1), [1]), 0)
      g = grad(sum(f * f, [0]), a)
      output f
      output g)");
}

MESHFUSE_TEST(Rows, SideBySideAreKeptInRegistersOrAlignedByPart) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  for (const auto& [statements, way] :
       {std::pair("bf16[100, 640]\nb = softmax(a, 0)", "kept in registers"),
        std::pair("f32[50, 37, 5]\nb = softmax(a, 1)", "kept in registers"),
        std::pair("i8[9000, 1101]\nb = max(a, [0])", "each row is aligned")}) {
    const Plan plan = run_checked(world, formatted("input a: {}\noutput b", statements));
    EXPECT_THAT(plan.explain().steps.at(0).reason, HasSubstr(way)) << statements;
  }
}

MESHFUSE_TEST(Rows, AFewSideBySideFillVectorsWithTheirParts) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  for (const char* statements :
       {"i8[2, 160001, 7]\nb = max(a, [1])", "i8[700, 700, 3]\nb = sum(a, [0, 1])"}) {
    const Plan plan = run_checked(world, formatted("input a: {}\noutput b", statements));
    EXPECT_EQ(plan.explain().steps.at(0).vector.at("a"), 16) << statements;
  }
}

MESHFUSE_TEST(Rows, AnIdNarrowsNoOtherAccess) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  const Explanation plan =
      run_checked(
          world,
          "input a: bf16[8, 2048]\ninput n: i64[8, 2048]\nb = sum(where(gt(n, 0), a, 0), [1])\n"
          "output b")
          .explain();
  EXPECT_EQ(plan.steps.at(0).vector.at("a"), 8);
  EXPECT_EQ(plan.steps.at(0).vector.at("n"), 2);
}

MESHFUSE_TEST(Rows, NormalizeExactlyTheirOwnColumns) {
  run_checked(
      world,
      "input a: f32[11, 99]\ninput c: f32[11, 100]\nb = softmax(cat([a, c], 1), 1)\noutput b");
  run_checked(world, "input a: f32[11, 12345]\nb = slice(softmax(a, 1), 1, 1, -2)\noutput b");
}

MESHFUSE_TEST(Rows, OfAViewOfAnEarlierOutputKeepItsOddStride) {
  const Plan plan = run_checked(world, kLine + R"(
      input a: bf16[4 * x, 4097] on m[x, _]
      input mask: bool[4 * x, 4097] on m[x, _]
      b = a * mask
      schedule b: cut()
      c = softmax(slice(b, 1, 0, 4096), 1)
      output b
      output c)");
  EXPECT_EQ(step_names(plan.explain()), "pointwise normalization");
}

MESHFUSE_TEST(Rows, AndColumnsAreReducedInOnePassInANormsBackward) {
  const std::string text = kLine + R"(
        input g: bf16[R * x, N] on m[x, _]
        input a: bf16[R * x, N] on m[x, _]
        input w: bf16[N]
        input mu: f32[R * x, 1] on m[x, _]
        input rstd: f32[R * x, 1] on m[x, _]
        h = (a - mu) * rstd
        gw = cast(g, f32) * w
        da = cast(rstd * (gw - mean(gw, [1], true) - h * mean(gw * h, [1], true)), bf16)
        dw = sum(g * h, [0])
        db = sum(cast(g, f32), [0])
        output da
        output dw
        output db)";
  for (const int length : {96, 1001, 4096, 20000}) {
    const Explanation plan =
        run_checked(world, text, {{"N", length}, {"R", 150000 / length}}).explain();
    EXPECT_THAT(step_names(plan), ::testing::StartsWith("normalization reduction"));
    const Explanation::Step many = explain_text(text, 1, {{"N", length}, {"R", 50000}}).steps.at(0);
    EXPECT_EQ(many.cuda.contains("prefetch("), length == 96 || length == 20000) << many.reason;
    EXPECT_EQ(plan.steps.at(0).vector.at("da"), length % 2 == 0 ? 8 : 4);
    for (size_t i = 1; i < plan.steps.size(); ++i)
      EXPECT_THAT(plan.steps[i].reads, Not(::testing::Contains("g")));
  }
}

MESHFUSE_TEST(HandSchedules, GuardALoadAndItsSumButNoArithmetic) {
  const std::string steps = R"(
      b = a + 1
      schedule b: split(0, 8, outer), split(1, 4), parallelize(2, vector), parallelize(1, TIDx), parallelize(0, BIDx)
      c = sum(b, [0])
      output c)";
  const Explanation plan =
      run_checked(world, kLine + "input a: f32[N]" + steps, {{"N", 1020}}).explain();
  ASSERT_EQ(step_names(plan), "manual reduction");
  EXPECT_EQ(plan.steps[0].guards, 2);
  EXPECT_EQ(plan.steps[0].vector.at("a"), 4);
  run_checked(world, kLine + R"(
      input a: f32[1000] on m[x]
      b = a + 1
      schedule b: split(0, 7), split(0, 5), parallelize(0, BIDx), parallelize(2, TIDx)
      c = sum(b, [0])
      output c)");
}

MESHFUSE_TEST(HandSchedules, KeepIdleLanesOutOfAMaximum) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  const std::vector<int> sizes =
      world.device() == "cuda" ? std::vector{1, 34} : std::vector{1, 2, 33, 34, 64, 99};
  for (const int rows : sizes) {
    for (const int length : sizes) {
      const Arrays outputs = run_on(world, R"(
          input a: f32[M, N]
          b = -a
          schedule b: split(0, 11), split(2, 7), parallelize(0, BIDx), parallelize(1, TIDy), parallelize(3, TIDx)
          r = sum(b, [1])
          total = sum(r, [0])
          most = max(r, [0])
          output total
          output most)",
                                    {{"a", array_of(DType::F32, {rows, length}, {1})}});
      EXPECT_EQ(outputs.at("total").get(0), -1.0 * rows * length);
      EXPECT_EQ(outputs.at("most").get(0), -1.0 * length);
    }
  }
}

MESHFUSE_TEST(HandSchedules, MaySpreadADimensionOfOneOverBlocks) {
  for (const char* call : {"sum(v, [0])", "argmax(v, 0)", "argmax(v, 1)"}) {
    checked(world,
            formatted("input a: f32[2, x] on m[_, x]\nv = -a\nschedule v: split(1, 2, outer), "
                      "parallelize(1, BIDx)\nb = {}\noutput b",
                      call));
  }
}

MESHFUSE_TEST(HandSchedules, ThatAReductionCannotFollowAreRefused) {
  const auto error = [](const std::string& statements) {
    return error_of([&] { explain_text("input a: f32[64, 64]\nb = -a\n" + statements); });
  };
  EXPECT_THAT(error("schedule b: merge(0, 1)\nc = sum(b, [1])\noutput c"),
              HasSubstr("merge(0, 1): one axis is reduced in this kernel and the other is not"));
  EXPECT_THAT(error("c = b - max(b, [1], true)\nschedule c: parallelize(1, BIDx)\noutput c"),
              HasSubstr("it spreads a reduced axis over 64 blocks"));
}

MESHFUSE_TEST(Statistics, KeepTheirPrecision) {
  for (const int64_t length : {1000, 600000}) {
    // The mean is 10000, and the squares about it are 1.5625 and 0.5625 in equal numbers.
    const Array near = array_of(DType::F32, {1, length}, {10001.25, 9999.25, 9998.75, 10000.75});
    EXPECT_THAT(of_rows(world, "var(a, [1])", near), ElementsAre(DoubleNear(1.0625, 1e-3)));
  }
  EXPECT_EQ(of_rows(world, "mean(a, [1])", array_of(DType::F16, {1, 4096}, {60000})),
            Values{60000});
  EXPECT_EQ(of_rows(world, "sum(a, [1])", array_of(DType::BF16, {1, 4096}, {1})), Values{4096});
  EXPECT_EQ(of_rows(world, "sum(a, [1])", array_of(DType::I8, {1, 300}, {100})), Values{30000});
  EXPECT_EQ(of_rows(world, "var(a, [1], correction=1)", array_of(DType::F32, {1, 3}, {1, 2, 6})),
            Values{7});
}

MESHFUSE_TEST(Statistics, TreatNansAndInfinitiesAsPytorchDoes) {
  const double inf = HUGE_VAL;
  const Array a =
      array_of(DType::F32, {4, 4},
               {1, NAN, 3, NAN, -inf, -inf, -inf, -inf, -inf, -inf, 0, 0, 1, inf, 2, inf});
  EXPECT_THAT(of_rows(world, "max(a, [1])", a), ElementsAre(IsNan(), -inf, 0, inf));
  EXPECT_THAT(of_rows(world, "min(a, [1])", a), ElementsAre(IsNan(), -inf, -inf, 1));
  EXPECT_THAT(of_rows(world, "sum(a, [1])", a), ElementsAre(IsNan(), -inf, -inf, inf));
  EXPECT_THAT(of_rows(world, "var(a, [1])", a), ::testing::Each(IsNan()));
  EXPECT_EQ(of_rows(world, "argmax(a, 1)", a), (Values{1, 0, 2, 1}));
  EXPECT_EQ(of_rows(world, "argmin(a, 1)", a), (Values{1, 0, 0, 0}));
  const Values softmax = of_rows(world, "softmax(a, 1)", a);
  const Values logarithms = of_rows(world, "log_softmax(a, 1)", a);
  for (int i = 0; i < 16; ++i) {
    EXPECT_EQ(std::isnan(softmax[i]), i / 4 != 2) << i;
    EXPECT_EQ(std::isnan(logarithms[i]), i / 4 != 2) << i;
  }
  EXPECT_THAT(Values(&softmax[8], &softmax[12]), ElementsAre(0, 0, 0.5, 0.5));
  EXPECT_EQ(logarithms[8], -inf);
}

MESHFUSE_TEST(Statistics, TakeZerosAndNansOfEitherSignAsEqual) {
  for (const DType type : {DType::BF16, DType::F16, DType::F32, DType::F64}) {
    const Array a =
        array_of(type, {4, 3}, {-0.0, 0, -0.0, 0, -0.0, 0, 1, -NAN, NAN, -1, NAN, -NAN});
    for (const char* call : {"argmax(a, 1)", "argmin(a, 1)"})
      EXPECT_EQ(of_rows(world, call, a), (Values{0, 0, 1, 1})) << call << name_of(type);
  }
}

MESHFUSE_TEST(Statistics, OfNothingAreIdentitiesOrRefused) {
  const Array none(DType::F32, {1, 0});
  EXPECT_EQ(of_rows(world, "sum(a, [1])", none), Values{0});
  EXPECT_EQ(of_rows(world, "prod(a, [1])", none), Values{1});
  EXPECT_THAT(of_rows(world, "mean(a, [1])", none), ElementsAre(IsNan()));
  EXPECT_THAT(of_rows(world, "var(a, [1])", none), ElementsAre(IsNan()));
  EXPECT_EQ(of_rows(world, "softmax(a, 1)", none), Values{});
  for (const std::string op : {"max", "argmin"}) {
    EXPECT_THAT(error_of([&] { of_rows(world, op + "(a, 1)", none); }),
                HasSubstr(op + ": dimension 1 of shape [1, 0] is empty"));
  }
}

MESHFUSE_TEST(Statistics, MatchTheirDefinitions) {
  const Array a = array_of(DType::F32, {1, 2}, {1, 7});
  const auto near = [](double first, double second) {
    return ElementsAre(DoubleNear(first, 1e-5), DoubleNear(second, 1e-5));
  };
  EXPECT_THAT(of_rows(world, "rms_norm(a, 10, 0)", a), near(2, 14));
  EXPECT_THAT(of_rows(world, "layer_norm(a, 10, 1, 16)", a), near(-5, 7));
  EXPECT_THAT(of_rows(world, "softmax(log(a), 1)", a), near(0.125, 0.875));
  EXPECT_THAT(of_rows(world, "cross_entropy(log(a), full([1], 0, i32))", a),
              ElementsAre(DoubleNear(std::log(8), 1e-5)));

  const Array ones = array_of(DType::F32, {1, 20000}, {3});
  const Values dropped = of_rows(world, "dropout(a, 0.25, 5)", ones);
  EXPECT_THAT(dropped, ::testing::Each(::testing::AnyOf(0, 4)));
  EXPECT_NEAR(std::ranges::count(dropped, 0), 5000, 300);
  EXPECT_THAT(of_rows(world, "dropout(a, 1, 5)", ones), ::testing::Each(0));
}

MESHFUSE_TEST(Check, AllowsForARunningSumsRoundingThatTips) {
  if (world.size() != 8) GTEST_SKIP() << "it needs eight ranks";
  run_checked(world, R"(mesh m = (z: 2, y: 2, x: 2)
      input in0: bf16[3, 76, 3, 16]
      input t3: f32[3, 76, 3, 16]
      input in2: bf16[16, 17] on m[z:sizes(15, 1), x:balanced*y:cyclic(1)]
      b = sum(cumsum(matmul(in0 + cast(max(t3, [-1], 1), bf16), in2), 1, 1), [3], 0)
      output b)");
}

MESHFUSE_TEST(Check, AllowsForCancellationButNotForAWrongSum) {
  const std::string text = kLine + "input a: f32[999]\nb = sum(cat([a, -a], 0), [0])";
  const Plan plan = run_checked(world, text + "\noutput b");
  const Tensors inputs = testing::seeded_inputs(world, plan);
  const Tensors wrong = Program(Fusion::parse(text + " + 0.01\noutput b"), world)(inputs);
  EXPECT_THAT(error_of([&] {
                testing::expect_reference(Fusion::parse(text + "\noutput b"), {}, inputs, wrong);
              }),
              HasSubstr("output b"));
}

}  // namespace
}  // namespace meshfuse
