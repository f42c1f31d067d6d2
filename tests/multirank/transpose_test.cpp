#include <atomic>

#include "base/text.h"
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

using Widths = std::map<std::string, int>;

MESHFUSE_TEST(Transpose, KeepsItsSplitWithoutCommunication) {
  const Explanation plan = run_checked(world, R"(
      mesh m = (x: *)
      input a: f32[N * x, M] on m[x, _]
      b = transpose(a, 0, 1)
      output b)",
                                       {{"N", 1024}, {"M", 1024}})
                               .explain();
  ASSERT_EQ(step_names(plan), "transpose");
  EXPECT_EQ(plan.steps[0].vector, (Widths{{"a", 4}, {"b", 4}}));
  EXPECT_EQ(plan.values.at("b").layout.to_string(), "m[_, x]");
  EXPECT_EQ(plan.wire_bytes, 0);
}

MESHFUSE_TEST(Transpose, WrittenWithDomainCallsIsTheSame) {
  const Mesh mesh("m", {{"x", std::nullopt}});
  const Size ranks("x");
  Fusion fusion;
  fusion.add_mesh(mesh);
  const Value a = fusion.input("a", DType::F32, {Size("N"), Size("M")});
  a.split(0, ranks, Side::Outer).parallelize(0, "DIDx").set_allocation();
  const Value b = transpose(a, 0, 1);
  b.split(1, ranks, Side::Outer).parallelize(1, "DIDx").reorder({1, 0, 2}).set_allocation();
  fusion.output("b", b);

  const Array global = iota_array(DType::F32, {int64_t{1024} * world.size(), 1024});
  Program program(fusion, world);
  const Tensor result = program({{"a", shard(global, on(mesh, "[x, _]"), world)}}).at("b");
  Array expected(DType::F32, {1024, global.shape()[0]});
  for (int64_t i = 0; i < expected.elements(); ++i) {
    expected.set(i, global.get(i % global.shape()[0] * 1024 + i / global.shape()[0]));
  }
  testing::expect_close(result, expected);

  const Explanation plan = program.prepare({}, {{"a", global.shape()}}).explain();
  ASSERT_EQ(step_names(plan), "transpose");
  EXPECT_EQ(plan.steps[0].vector, (Widths{{"a", 4}, {"b", 4}}));
  EXPECT_THAT(plan.values.at("b").allocation,
              ElementsAre(formatted("DIDx(i1):{}", world.size()), "i0:1024", "i1:1024"));
}

MESHFUSE_TEST(Transpose, BackToRowsTakesOneExchange) {
  const int64_t before = world.counters().wire_bytes;
  const Plan plan = run_checked(world, R"(
      mesh m = (x: *)
      input a: f32[1024 * x, 1024] on m[x, _]
      b = transpose(a, 0, 1)
      output b on m[x, _])");
  const std::string exchange = 1024 % world.size() == 0 ? "all_to_all" : "send_recv";
  EXPECT_EQ(step_names(plan.explain()),
            world.size() == 1
                ? "transpose"
                : "transpose " + exchange + (world.transport() == "peer" ? "" : " pointwise"));
  // A rank keeps 1,024 elements of each of its rows of b.
  const int64_t rows =
      local_box(plan.outputs().at("b").layout, plan.outputs().at("b").shape, world.rank()).sizes[0];
  EXPECT_EQ(world.counters().wire_bytes - before, rows * 1024 * (world.size() - 1) * 4);
  EXPECT_EQ(plan.explain().wire_bytes, int64_t{1024} * 1024 * (world.size() - 1) * 4);
}

MESHFUSE_TEST(Transpose, PencilCycleIsExact) {
  const int rows = world.size() % 2 == 0 && world.size() > 2 ? 2 : 1;
  const std::vector<std::pair<const char*, Numbers>> cases = {
      {"u8", {64, 32, 48}},  {"u8", {37, 29, 41}}, {"bf16", {32, 48, 16}}, {"f16", {19, 35, 23}},
      {"f32", {24, 24, 24}}, {"f32", {17, 3, 30}}, {"f64", {1, 9, 2}},     {"c64", {13, 11, 7}},
      {"c128", {8, 16, 24}}, {"c128", {5, 1, 3}}};
  for (const auto& [type, shape] : cases) {
    const Explanation plan = run_checked(world, formatted(R"(
        mesh m = (r: {}, c: *)
        input x: {}{} on m[_, r, c:balanced] order(2, 1, 0)
        y = copy(x) on m[r, _, c:balanced] order(0, 2, 1)
        z = copy(y) on m[r, c:balanced, _] order(1, 0, 2)
        y2 = copy(z) on m[r, _, c:balanced] order(0, 2, 1)
        x2 = copy(y2)
        output y order(0, 2, 1)
        output z order(1, 0, 2)
        output x2 on m[_, r, c:balanced] order(2, 1, 0))",
                                                          rows, type, bracketed(shape)))
                                 .explain();
    EXPECT_LE(plan.steps.size(), 9) << step_names(plan);
  }
}

MESHFUSE_TEST(Transpose, MovesEveryBitPattern) {
  const Layout rows = on(Mesh("m", {{"x", std::nullopt}}), "[x, _]");
  Fusion fusion;
  fusion.output("b", transpose(fusion.input("a", DType::BF16, {256, 256}, rows), 0, 1), rows);
  const Array global(DType::BF16, {256, 256});
  const Array expected(DType::BF16, {256, 256});
  for (int i = 0; i < 65536; ++i) {
    reinterpret_cast<uint16_t*>(global.data())[i] = i;
    reinterpret_cast<uint16_t*>(expected.data())[i % 256 * 256 + i / 256] = i;
  }
  testing::expect_close(Program(fusion, world)({{"a", shard(global, rows, world)}}).at("b"),
                        expected);
}

MESHFUSE_TEST(Transpose, FusesElementwiseOpsOnBothSidesOfTheExchange) {
  const Explanation plan = run_checked(world, R"(
      mesh m = (x: *)
      input a: bf16[96, 120] on m[x, _]
      input scale: f32[120]
      input bias: f32[96]
      t = transpose(tanh(a * scale), 0, 1) on m[x, _]
      b = cast(t + bias, f16)
      c = gt(t, 0)
      output b
      output c)")
                               .explain();
  EXPECT_EQ(plan.steps.size(), world.size() == 1 ? 1 : 3) << step_names(plan);
}

MESHFUSE_TEST(Transpose, ChangesOrderLocally) {
  const Explanation plan = run_checked(world, R"(
      mesh m = (x: *)
      input a: f32[2, 3 * x] on m[_, x] order(1, 0)
      b = copy(a)
      output b on m[_, x])")
                               .explain();
  EXPECT_EQ(plan.values.at("a").local_shape, (LocalShape{2, 3}));
  EXPECT_THAT(plan.values.at("a").strides, ElementsAre(1, 2));
  EXPECT_THAT(plan.values.at("b").strides, ElementsAre(3, 1));
  EXPECT_EQ(plan.steps.size(), 1);
}

MESHFUSE_TEST(Transpose, CombinesShortDimensions) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  const int64_t middle = world.device() == "cuda" ? 102400 : 1024;
  for (const auto& [shape, dims] :
       std::vector<std::pair<Numbers, std::vector<int>>>{{{2, 7, middle, 4, 9}, {4, 3, 2, 1, 0}},
                                                         {{1024, 2, 2, 3}, {0, 2, 1, 3}},
                                                         {{65536, 3}, {1, 0}},
                                                         {{3, 65536}, {1, 0}}}) {
    const Explanation plan = run_checked(world, permutation_program("f32", shape, dims)).explain();
    ASSERT_EQ(plan.steps.size(), 1);
    EXPECT_EQ(plan.steps[0].vector, (Widths{{"a", 4}, {"b", 4}})) << bracketed(shape);
  }
}

MESHFUSE_TEST(Transpose, FindsATileWhereShortRowsWouldOverfillSharedMemory) {
  const Plan plan = run_checked(
      world, "input a: u8[5, 128, 4]\nb = permute(slice(a, 2, 0, 2), [2, 1, 0])\noutput b");
  EXPECT_EQ(step_names(plan.explain()), world.rank() == 0 ? "transpose" : "");
  run_checked(
      world,
      kLine + R"(input a: i8[17, 5, 1, 3] on m[_, _, x, _] order(2, 0, 3, 1) padding(1, 1, 1, 1)
      b = a + roll(a, 3, 2)
      output b)");
  run_checked(world, R"(input a: i8[3, 5, 7, 128] order(2, 1, 3, 0) padding(2, 1, 0, 1)
      b = permute(a + flip(a, 1) + flip(a, 3) + roll(a, 1, 3) + roll(a, 3, 4), [2, 1, 0, 3])
      output b padding(2, 1, 0, 1))");
}

MESHFUSE_TEST(Transpose, RealignsOddRowsThatItLooksUp) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  const Plan plan = run_checked(world, R"(input a: i8[301, 403]
      input ids: i64[301]
      b = transpose(index_select(a, 0, ids), 0, 1)
      output b)");
  EXPECT_EQ(plan.explain().steps.at(0).vector.at("a"), 16);
}

MESHFUSE_TEST(Transpose, IndexesTwoUsesOfAValueApart) {
  run_checked(world, "input a: f32[5, 5]\nb = a + transpose(a, 0, 1)\noutput b");
  run_checked(
      world,
      "mesh m = (x: *)\ninput a: f32[70, 70] on m[x, _]\nb = a + transpose(a, 0, 1)\noutput b");
}

MESHFUSE_TEST(Transpose, HandlesAnyPermutationAndView) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  Dice dice(1);
  for (int round = 0; round < rounds_for(120); ++round) {
    Numbers shape(dice.between(2, 6));
    int64_t room = 150000;
    for (const int dim : dice.permutation(shape.size())) {
      shape[dim] =
          std::clamp<int64_t>(dice.pick<int>({dice.between(1, 9), dice.between(1, 70),
                                              8 * dice.between(1, 40), dice.between(100, 700)}),
                              1, room);
      room /= shape[dim];
    }
    const std::string type = dice.pick<std::string>({"i8", "bf16", "f32", "f64", "c128"});
    std::string text = permutation_program(type, shape, dice.permutation(shape.size()));
    Numbers padding(shape.size());
    for (int64_t& cells : padding) cells = dice.one_in(3) ? dice.between(1, 4) : 0;
    if (dice.one_in(3))
      text.insert(text.find('\n'),
                  formatted(" padding({}) offset({})", join(padding), dice.between(0, 9)));
    if (dice.one_in(4)) text.insert(text.size() - 1, formatted(" halo({})", join(padding)));
    if (dice.one_in(4))
      text +=
          formatted("c = cast(a, f32)\noutput c order({})\n", join(dice.permutation(shape.size())));
    EXPECT_EQ(run_checked(world, text).explain().steps.size(), 1) << text;
  }
}

MESHFUSE_TEST(Transpose, TakesAShardOfMoreThanTwoBillionElements) {
  if (world.device() != "cuda" || world.size() != 2) GTEST_SKIP() << "it needs a GPU and two ranks";
  const Layout rows = on(Mesh("m", {{"x", 2}}), "[x, _]");
  const int64_t height = 65601;
  const int64_t width = 65603;
  Fusion fusion;
  fusion.output("b", transpose(fusion.input("a", DType::U8, {height, width}, rows), 0, 1), rows);
  const auto value = [](int64_t row, int64_t column) {
    return static_cast<std::byte>(row * 7 + column * 13 + (row ^ column) / 251);
  };
  const Tensor a(world, {DType::U8, {height, width}, rows});
  ASSERT_GT(a.local_elements(), int64_t{1} << 31);
  a.write([&](int64_t position, int64_t count, std::byte* elements) {
    for (int64_t i = position; i < position + count; ++i) *elements++ = value(i / width, i % width);
  });
  std::atomic<int64_t> right = 0;
  const Tensor b = Program(fusion, world)({{"a", a}}).at("b");
  b.read([&](int64_t position, int64_t count, std::byte* elements) {
    int64_t same = 0;
    for (int64_t i = position; i < position + count; ++i)
      same += *elements++ == value(i % height, i / height) ? 1 : 0;
    right += same;
  });
  EXPECT_EQ(right, b.local_elements());
}

}  // namespace
}  // namespace meshfuse
