// Reshapes, resizes, lookups and created tensors, whole and sharded.
#include <array>
#include <atomic>

#include "base/text.h"
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

// One kernel that moves every tensor in 16-byte accesses, and no communication.
void expect_one_wide_kernel(const Explanation& plan, int width) {
  ASSERT_EQ(step_names(plan), "resize");
  // No lane chooses between two sources.
  EXPECT_THAT(plan.steps[0].cuda, Not(::testing::ContainsRegex("= r[0-9]+ \\? ")));
  for (const auto& [name, actual] : plan.steps[0].vector)
    EXPECT_EQ(actual, width) << name << ": " << plan.steps[0].limits.at(name);
}

std::string rotated(const std::string& x, const std::string& c, const std::string& s,
                    const std::string& type) {
  return formatted(
      "cast(cast({0}, f32) * {1} + cast(cat([-slice({0}, 3, 64, 128), slice({0}, 3, 0, 64)], 3), "
      "f32) * {2}, {3})",
      x, c, s, type);
}

MESHFUSE_TEST(Rope, ForwardIsOneKernelWithHeadsSharded) {
  for (const char* layout : {"m[_, _, _]", "m[_, _, x:cyclic(128)]"}) {
    expect_one_wide_kernel(
        run_checked(world, kLine + formatted(R"(
        input qkv: bf16[2, 24, 6 * x * 128] on {}
        input cosines: bf16[24, 128]
        input sines: bf16[24, 128]
        c = reshape(cosines, [24, 1, 128])
        s = reshape(sines, [24, 1, 128])
        heads = reshape(qkv, [2, 24, -1, 128])
        q0 = slice(heads, 2, 0, 4 * x)
        k0 = slice(heads, 2, 4 * x, 5 * x)
        q = permute({}, [0, 2, 1, 3])
        k = permute({}, [0, 2, 1, 3])
        v = permute(slice(heads, 2, 5 * x, 6 * x), [0, 2, 1, 3])
        output q
        output k
        output v)",
                                             layout, rotated("q0", "c", "s", "bf16"),
                                             rotated("k0", "c", "s", "bf16")))
            .explain(),
        8);
  }
}

MESHFUSE_TEST(Rope, BackwardWithGroupedHeadsIsOneKernel) {
  std::string text = kLine + "input c: bf16[24, 128]\ninput s: bf16[24, 128]\n";
  for (const char* name : {"q", "k", "v"}) {
    text += formatted(
        "input g{0}: bf16[2, 8 * x, 24, 128] on m[_, x, _, _]\n{0} = cast(g{0}, f32)\n", name);
    if (name[0] != 'q') {
      text += formatted("{0} = sum(reshape({0}, [2, -1, 4, 24, 128]), [2])\n", name);
    }
    if (name[0] != 'v')
      text += formatted(
          "u = {0} * s\n{0} = {0} * c + cat([slice(u, 3, 64, 128), -slice(u, 3, 0, 64)], 3)\n",
          name);
    text += formatted("d{0} = permute(cast({0}, bf16), [0, 2, 1, 3])\noutput d{0}\n", name);
  }
  expect_one_wide_kernel(run_checked(world, text).explain(), 8);
}

MESHFUSE_TEST(Views, DeviceSplitsDoNotBreakContiguity) {
  for (const char* input : {"f32[8, 2 * x] on m[_, x]", "f32[64 * x] on m[x:cyclic(2)]",
                            "f32[5, 3 * x * 12] on m[_, x:cyclic(12)]"}) {
    const Explanation plan =
        run_checked(world, formatted("{}input a: {}\nb = a + a\noutput b", kLine, input)).explain();
    EXPECT_EQ(plan.steps.at(0).vector, (std::map<std::string, int>{{"a", 4}, {"b", 4}})) << input;
  }
}

MESHFUSE_TEST(Views, SplitsFollowOpsThatMoveNothing) {
  if (world.size() == 1) GTEST_SKIP() << "one rank holds everything";
  const std::vector<std::array<std::string, 3>> cases = {
      {"[2, 3, 32 * x] on m[_, _, x]", "reshape(a, [2, 3, 8 * x, 4])", "m[_, _, x, _]"},
      {"[2 * x, 3, 32] on m[x, _, _]", "reshape(a, [48 * x, 4])", "m[x, _]"},
      {"[3, 5 * x] on m[_, x]", "reshape(a, [-1])", "m[x:cyclic(5)]"},
      {"[3 * x * 4] on m[x:cyclic(4)]", "reshape(a, [3, x, 4])", "m[_, x, _]"},
      {"[2 * x - 1, 2] on m[x, _]", "reshape(a, [-1])", "m[x"},
      {"[3 * x * 4] on m[x:cyclic(4)]", "slice(a, 0, 4 * x, 8 * x)", "m[x:cyclic(4)]"},
      {"[4 * x] on m[x]", "slice(a, 0, 0, 4 * x, 2)", "m[x]"},
      {"[4 * x] on m[x]", "cat([a, -a, a * 2], 0)", "m[x:cyclic(4)]"},
      {"[4 * x] on m[x:cyclic(2)]", "roll(a, 0, 2 * x)", "m[x:cyclic(2)]"},
      {"[4 * x, 3] on m[x, _]", "pad(flip(a, 1), 0, 2, 3, 7)", "m[x:sizes(6, "},
      {"[4 * x, 3] on m[x, _]", "slice(a, 0, 1, 6)", "m[x"},
      {"[4 * x, 3] on m[x, _]", "a + iota([4 * x, 3], 0, f32) * uniform([4 * x, 3], 5, f32)",
       "m[x, _]"}};
  for (const auto& row : cases) {
    const Explanation plan =
        run_checked(world, formatted("{}input a: f32{}\nb = {}\noutput b", kLine, row[0], row[1]))
            .explain();
    EXPECT_THAT(plan.values.at("b").layout.to_string(), ::testing::StartsWith(row[2])) << row[1];
    EXPECT_EQ(plan.wire_bytes, 0) << row[1];
  }
}

MESHFUSE_TEST(Views, RandomNumbersDoNotDependOnTheLayout) {
  for (const char* layout : {"m[x, _]", "m[_, x]", "m[x:cyclic(1), _] order(1, 0)"}) {
    const Fusion fusion = Fusion::parse(formatted(
        "{}scalar seed: i64\nu = uniform([8, 8], seed, f32)\noutput u on {}", kLine, layout));
    testing::expect_close(Program(fusion, world)({}, {{"seed", 9}}).at("u"),
                          reference(fusion, {}, {{"x", 1}}, {{"seed", 9}}).at("u"));
  }
  run_checked(
      world,
      kLine +
          "n = normal([50, 7], 1, f32)\nd = normal([50], 2, f64)\nh = uniform([50], 3, bf16)\n"
          "output n on m[x, _]\noutput d on m[x]\noutput h");
}

MESHFUSE_TEST(Scalars, MustFitTheIntegerTypeThatTheyMeet) {
  for (const std::string op : {"maximum(a, s)", "where(lt(a, 1), a, s)", "pad(a, 0, 1, 1, s)"}) {
    const Fusion fusion =
        Fusion::parse("a = iota([2], 0, i8)\nscalar s: i32\nb = " + op + "\noutput b");
    EXPECT_THAT(error_of([&] { Program(fusion, world)({}, {{"s", 200}}); }),
                HasSubstr("i8 cannot hold scalar s = 200"));
    EXPECT_EQ(unshard(Program(fusion, world)({}, {{"s", 100}}).at("b")).get(op[0] == 'p' ? 0 : 1),
              100.0);
  }
}

MESHFUSE_TEST(Scalars, ChangeBetweenCallsWithNoNewKernel) {
  const Fusion fusion = Fusion::parse(kLine + R"(
      input a: bf16[40] on m[x]
      input fill: f32[]
      scalar scale: f32
      scalar count: i8
      scalar turn: c64
      b = pad(reshape(a * scale + count, [40, 1]), 1, 1, 0, fill)
      c = a * turn
      output b
      output c)");
  const Plan plan = Program(fusion, world).prepare();
  EXPECT_EQ(plan.outputs().at("b").type, DType::BF16);
  const Tensors inputs = testing::seeded_inputs(world, plan);
  const int64_t compiles = world.counters().compiles;
  for (const int round : {0, 1, -7}) {
    const Scalars scalars = {
        {"scale", round * 0.3}, {"count", round}, {"turn", std::complex<double>(round, 2)}};
    testing::expect_reference(fusion, plan.sizes(), inputs, plan.run(inputs, scalars), scalars);
  }
  EXPECT_EQ(world.counters().compiles, compiles);
  EXPECT_THAT(error_of([&] {
                Program(fusion, world)(inputs, {{"scale", 1}, {"count", 300}, {"turn", 1}});
              }),
              HasSubstr("scalar count is i8, which cannot hold 300"));
}

MESHFUSE_TEST(Lookups, OfManyRowsThatLieAcrossMemoryTurnTheTableFirst) {
  const std::string text = kLine + R"(input a: i8[1100, 1000] on m[x, _]
      input ids: i64[N]
      b = index_select(transpose(a, 0, 1), 0, ids)
      output b)";
  EXPECT_EQ(step_names(explain_text(text, 1, {{"N", 1000}})), "transpose pointwise");
  EXPECT_EQ(step_names(explain_text(text, 1, {{"N", 10}})), "pointwise");
  run_checked(world, text, {{"N", 1000 * std::min(world.size(), 2)}});
  EXPECT_EQ(step_names(explain_text(R"(input a: i8[1000, 10, 110]
      input ids: i64[110]
      b = index_select(reshape(transpose(a, 0, 2), [110, 10000]), 0, ids)
      output b)")),
            "transpose pointwise");
}

MESHFUSE_TEST(Lookups, AmongFewRowsThatLieAcrossMemoryArePickedIntoATile) {
  const std::string text = kLine + R"(input a: f32[R, 107] on m[x, _]
      input ids: i64[90]
      b = index_select(transpose(a, 0, 1), 0, ids)
      output b)";
  EXPECT_EQ(step_names(explain_text(text, 1, {{"R", 100000}})), "transpose");
  run_checked(world, text, {{"R", 701}});
  EXPECT_EQ(step_names(explain_text(text + "\nc = softmax(b, 1)\noutput c", 1, {{"R", 100000}})),
            "transpose normalization");
}

MESHFUSE_TEST(Lookups, ABadIdIsNamedOnEveryRankAndTheWorldGoesOn) {
  const Fusion fusion = Fusion::parse(kLine +
                                      "input table: f32[10, 8]\ninput ids: i64[4 * x] on m[x]\nb = "
                                      "index_select(table, 0, ids)\noutput b");
  const Plan plan = Program(fusion, world).prepare();
  Tensors inputs = testing::seeded_inputs(world, plan);
  const Array ids = unshard(inputs.at("ids"));
  for (const double id : {10.0, -11.0, 0x1p40, -10.0}) {
    ids.set(ids.elements() - 1, id);
    inputs.insert_or_assign("ids", shard(ids, inputs.at("ids").layout(), world));
    const Tensors outputs = plan.run(inputs);
    const std::string error = error_of([&] { world.barrier(); });
    if (id == -10) {
      testing::expect_reference(fusion, plan.sizes(), inputs, outputs);
    } else {
      EXPECT_THAT(
          error,
          HasSubstr(formatted(
              "index_select of table: id {:.0f} is out of range for a dimension of size 10", id)));
    }
  }
}

MESHFUSE_TEST(Views, AResultOfAnExchangeCanBeIndexedInAnyWay) {
  run_checked(world, kLine + R"(
      input a: f32[24, 24] on m[_, x]
      input ids: i32[5]
      b = copy(a) on m[x, _]
      c = cat([index_select(roll(b, 1, 5), 1, ids), flip(b, 1)], 1)
      output c)");
}

MESHFUSE_TEST(HandSchedules, CarryToTheRanksShare) {
  const Explanation plan = run_checked(world, kLine + R"(
      input a: f32[512 * x, 6] on m[x:cyclic(64), _]
      b = transpose(a, 0, 1) + 1
      schedule b: split(1, 64 * x), split(2, x, outer), parallelize(2, x), split(3, 4), parallelize(4, vector), parallelize(3, TIDx), parallelize(1, BIDx)
      output b)")
                               .explain();
  EXPECT_EQ(plan.steps.back().name, "manual");
  EXPECT_THAT(plan.steps.back().stages, ElementsAre("[block:8, thread:16, serial:6, vector:4]"));
}

MESHFUSE_TEST(Views, BroadcastsToMoreThanTwoBillionElements) {
  if (world.device() != "cuda" || world.size() != 1) GTEST_SKIP() << "it needs a GPU and one rank";
  const Tensor sum =
      Program(Fusion::parse("c = full([65536, 1], 1, f16) + full([1, 32769], 2, f16)\noutput c"),
              world)({})
          .at("c");
  std::atomic<int64_t> threes = 0;
  sum.read([&](int64_t, int64_t count, std::byte* elements) {
    threes += std::count(reinterpret_cast<uint16_t*>(elements),
                         reinterpret_cast<uint16_t*>(elements) + count, 0x4200);
  });
  EXPECT_EQ(threes, int64_t{65536} * 32769);
}

}  // namespace
}  // namespace meshfuse
