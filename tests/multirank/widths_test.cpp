// How wide each access is and which guards are left, on programs that also run and are checked.
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

using Widths = std::map<std::string, int>;

struct Case {
  std::string program;
  Widths widths;
};

// Each program makes `b` in one kernel, with exactly these widths.
void expect_widths(const World& world, const std::vector<Case>& cases) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  for (const Case& row : cases) {
    const bool has_output = row.program.contains("output");
    const Explanation plan =
        run_checked(world, row.program + (has_output ? "" : "\noutput b")).explain();
    ASSERT_EQ(plan.steps.size(), 1) << row.program;
    EXPECT_EQ(plan.steps[0].vector, row.widths) << row.program << "\n" << plan.to_string();
  }
}

MESHFUSE_TEST(Widths, SurviveReshapes) {
  expect_widths(
      world,
      {{"input a: f32[2048]\nb = slice(reshape(sin(a), [1024, 2]), 0, 0, 2)", {{"a", 4}, {"b", 4}}},
       {"input a: f32[2048]\nb = slice(reshape(sin(a), [1024, 2]), 0, 1, 3)", {{"a", 2}, {"b", 4}}},
       {"input a: f32[16, 1024, 2]\nb = slice(reshape(sin(a), [16, 2048]), 0, 0, 2)",
        {{"a", 4}, {"b", 4}}},
       {"input a: f32[32, 16]\nb = cos(slice(reshape(sin(a), [32, 8, 2]), 1, 0, 4))",
        {{"a", 4}, {"b", 4}}},
       {"input a: f32[64, 96]\nb = reshape(transpose(a, 0, 1), [-1])", {{"a", 4}, {"b", 4}}},
       {"input q: bf16[1, 8, 4, 64, 128]\ninput k: bf16[1, 8, 1, 64, 128]\ninput v: bf16[1, 8, 1, "
        "64, 128]\n"
        "b = reshape(permute(cat([q, k, v], 2), [0, 3, 1, 2, 4]), [1, 64, 6144])",
        {{"q", 8}, {"k", 8}, {"v", 8}, {"b", 8}}}});
}

MESHFUSE_TEST(Widths, ACancelledReshapeLeavesNoDivision) {
  const std::string cuda =
      explain_text(
          "input a: f32[16, 1024, 2]\nb = slice(reshape(sin(a), [16, 2048]), 0, 0, 2)\noutput b")
          .steps.at(0)
          .cuda;
  EXPECT_THAT(cuda.substr(cuda.find("__global__")),
              Not(::testing::ContainsRegex(" / | % | >> | & ")));
}

MESHFUSE_TEST(Widths, FollowStridesAndPointers) {
  expect_widths(
      world,
      {{"input a: f32[300, 16] strides(17, 1)\nb = a + a", {{"a", 4}, {"b", 4}}},
       {"input a: f32[300, 16] strides(18, 1)\nb = a + a", {{"a", 2}, {"b", 4}}},
       {"input a: f32[300, 16] strides(32, 1)\nb = a + a", {{"a", 4}, {"b", 4}}},
       {"input a: f32[4096] offset(2)\ninput c: f32[4096]\nb = a + c",
        {{"a", 2}, {"b", 4}, {"c", 4}}},
       {"input a: f32[4096] offset(1)\nb = a + a", {{"a", 4}, {"b", 4}}},
       {"input a: f32[4096] strides(-1) offset(4095)\nb = a + a", {{"a", 4}, {"b", 4}}},
       {"input a: i8[300, 200]\nb = transpose(flip(a, 1), 0, 1)", {{"a", 16}, {"b", 16}}},
       {"input a: f32[4096] strides(2)\nb = a + a", {{"a", 4}, {"b", 4}}},
       {"input a: f32[4096] strides(5)\nb = a + a", {{"a", 1}, {"b", 4}}},
       {"input a: f32[33, 31]\nb = a + a", {{"a", 4}, {"b", 4}}},
       {"input a: f32[64, 128, 25] strides(3200, 1, 128)\nb = a + 1\noutput b order(0, 2, 1)",
        {{"a", 4}, {"b", 4}}},
       {"input a: bf16[9, 1023]\ninput c: bf16[1023]\nb = a + c", {{"a", 8}, {"b", 8}, {"c", 8}}},
       {"input a: i8[64, 64]\ninput c: f64[64, 64]\nb = cast(a + c, f32)",
        {{"a", 16}, {"b", 4}, {"c", 2}}},
       {"input a: f32[256, 256]\ninput c: i8[256, 256]\nb = transpose(a, 0, 1) + c",
        {{"a", 4}, {"b", 4}, {"c", 16}}}});
}

MESHFUSE_TEST(Widths, FollowEachPathThroughResizes) {
  expect_widths(
      world,
      {{"input a: f32[65536]\nb = slice(a, 0, 4, -4)", {{"a", 4}, {"b", 4}}},
       {"input a: f32[65536, 2]\nb = slice(a, 0, 4, -4)", {{"a", 4}, {"b", 4}}},
       {"input a: f32[16, 1025, 3]\nb = slice(a, 1, 4, 1024)", {{"a", 4}, {"b", 4}}},
       {"input a: f32[128]\ns = sin(a)\nb = slice(s, 0, 4, 128) + slice(s, 0, 2, 126) + slice(s, "
        "0, 0, 124)",
        {{"a", 2}, {"b", 4}}},
       {"input a: f32[36]\nb = slice(a, 0, 4, 32) + slice(a, 0, 3, 31)", {{"a", 4}, {"b", 4}}},
       {"input a: f32[65536]\nb = pad(a, 0, 4, 4)", {{"a", 4}, {"b", 4}}},
       {"input a: f32[1024]\nb = pad(a, 0, 2, 2)", {{"a", 2}, {"b", 4}}},
       {"input a: f32[65536]\nb = pad(a, 0, 0, 2)", {{"a", 4}, {"b", 4}}},
       {"input a: f32[16, 1024, 2]\nb = pad(a, 1, 4, 4)", {{"a", 4}, {"b", 4}}},
       {"input a: f32[128, 64] order(1, 0)\nb = maximum(pad(a, 1, 4, 4), 0)\noutput b order(1, 0)",
        {{"a", 4}, {"b", 4}}},
       {"input a: f32[16, 100]\ns = sin(a)\nb = a + cat([slice(s, 1, 50, 100), slice(s, 1, 0, "
        "50)], 1)",
        {{"a", 2}, {"b", 4}}},
       {"input a: f32[65536]\ninput c: f32[65536]\nb = roll(a, 0, 1) + c",
        {{"a", 4}, {"b", 4}, {"c", 4}}},
       {"input a: f32[65536]\ninput c: f32[65540]\nb = pad(a, 0, 2, 2) + c",
        {{"a", 2}, {"b", 4}, {"c", 4}}},
       {"input a: bf16[40, 64, 2]\ninput c: bf16[40, 64, 1]\nx = slice(a, 2, 0, 1)\ny = slice(a, "
        "2, 1, 2)\nb = cat([x * c - y, y * c + x], 2)",
        {{"a", 8}, {"b", 8}, {"c", 4}}},
       {"input a: bf16[8, 1000]\nb = flip(roll(a, 1, 3), 1)", {{"a", 8}, {"b", 8}}}});
}

MESHFUSE_TEST(Widths, OfLookupsAreEachTensorsOwn) {
  const auto lookup = [](const char* table, int dim, const char* ids, const char* order = "") {
    return formatted("input a: {}\ninput ids: i64{}\nb = index_select(a, {}, ids)\noutput b {}",
                     table, ids, dim, order);
  };
  expect_widths(
      world,
      {{lookup("f32[1024, 256]", 0, "[768]"), {{"a", 4}, {"b", 4}, {"ids", 1}}},
       {lookup("bf16[1024, 256]", 0, "[768]"), {{"a", 8}, {"b", 8}, {"ids", 1}}},
       {lookup("f32[1029, 1023]", 0, "[65]"), {{"a", 4}, {"b", 4}, {"ids", 1}}},
       {lookup("f32[132, 1024]", 1, "[512]"), {{"a", 1}, {"b", 4}, {"ids", 2}}},
       {lookup("f32[132, 1024]", 1, "[512]", "order(1, 0)"), {{"a", 1}, {"b", 4}, {"ids", 1}}},
       {lookup("f32[132, 1024]", 1, "[768, 1]", "order(2, 0, 1)"),
        {{"a", 1}, {"b", 4}, {"ids", 2}}},
       {lookup("f32[1024, 256, 4]", 0, "[96]", "order(0, 2, 1)"), {{"a", 4}, {"b", 4}, {"ids", 1}}},
       {lookup("f32[1024, 256, 4] order(0, 2, 1)", 0, "[96]", "order(0, 2, 1)"),
        {{"a", 4}, {"b", 4}, {"ids", 1}}}});
}

MESHFUSE_TEST(Widths, ComeFromLocalSizes) {
  if (world.size() != 4) GTEST_SKIP() << "it needs four ranks";
  run_checked(world,
              "mesh m = (y: 2, x: 2)\ninput a: bf16[3, 128, 10, 10, 2] on m[_, _, _, x, y]\nb = "
              "copy(a)\noutput b order(2, 0, 1, 3, 4)");
  const std::string rest = "input c: f32[512, 4096]\nb = a + c\noutput b";
  const Explanation sharded =
      explain_text("mesh m = (x: 4)\ninput a: f32[4, 2, 512, 4096] on m[x, _, _, _]\n" + rest, 4);
  EXPECT_EQ(sharded.steps.at(0).stages,
            explain_text("input a: f32[1, 2, 512, 4096]\n" + rest).steps.at(0).stages);
}

MESHFUSE_TEST(Widths, AreExplained) {
  const Explanation plan =
      explain_text("input a: f32[64, 16] strides(18, 1)\ninput c: f32[64, 1]\nb = a + c\noutput b");
  EXPECT_EQ(plan.steps.at(0).limits, (std::map<std::string, std::string>{
                                         {"a", "its address is a multiple of only 2 elements"},
                                         {"b", "16 bytes is the most"},
                                         {"c", "a thread's lanes all read one element"}}));
}

MESHFUSE_TEST(Guards, VanishWhereLiteralSizesDivide) {
  for (const char* text : {"input a: f32[1024]\nb = a + 1", "input a: f32[24]\nb = a + 1",
                           "input a: bf16[4096, 4096]\ninput c: bf16[4096]\nb = a + c",
                           "input a: f32[96, 128]\nb = reshape(a, [48, 256]) + 1",
                           "input a: f32[64, 256]\nb = cat([a, a], 0)"}) {
    EXPECT_EQ(explain_text(text + std::string("\noutput b")).steps.at(0).guards, 0) << text;
  }
}

constexpr const char* kByHand = R"(
    b = a + 1
    schedule b: split(0, 8, outer), split(1, 4), parallelize(2, vector), parallelize(1, TIDx), parallelize(0, BIDx)
    output b)";

MESHFUSE_TEST(HandSchedules, KeepOneGuardForEachVector) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  const Explanation::Step step =
      run_checked(world, "input a: f32[N]" + std::string(kByHand), {{"N", 1020}})
          .explain()
          .steps.at(0);
  EXPECT_EQ(step.name, "manual");
  EXPECT_EQ(step.vector, (Widths{{"a", 4}, {"b", 4}}));
  EXPECT_EQ(step.guards, 2);
  const std::string code = step.cuda.substr(step.cuda.find("__global__"));
  EXPECT_THAT(code, Not(::testing::ContainsRegex("if .*if .*if ")));
}

MESHFUSE_TEST(HandSchedules, AreRefusedWithTheNumbers) {
  const auto error = [&](const std::string& layout, int64_t size) {
    return error_of([&] { explain_text("input a: f32[N] " + layout + kByHand, 1, {{"N", size}}); });
  };
  EXPECT_THAT(error("", 1000), HasSubstr("schedule b: a, of local shape [1000], cannot be moved in "
                                         "vectors of 4: its address is a multiple of only 1"));
  EXPECT_THAT(error("", 1022), HasSubstr("a, of local shape [1022], cannot be moved in vectors of "
                                         "4: a size or a condition ends within a vector"));
  EXPECT_THAT(error("offset(2)", 1024), HasSubstr("its address is a multiple of only 2 elements"));
  EXPECT_THAT(error("", 65536), HasSubstr("it asks for 2048 threads in a block"));
}

MESHFUSE_TEST(HandSchedules, GuardOnlySplitsThatLeaveARemainder) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  const auto guards = [&](const std::string& steps) {
    return run_checked(world, "input a: f32[1024]\nb = sin(a) + 1\noutput b\nschedule b: " + steps)
        .explain()
        .steps.at(0)
        .guards;
  };
  EXPECT_EQ(guards("split(0, 32)"), 0);
  EXPECT_EQ(guards("split(0, 32), split(1, 5)"), 2);
  EXPECT_EQ(guards("split(0, 32), split(1, 5), parallelize(0, BIDy), parallelize(1, TIDx), "
                   "parallelize(2, unroll)"),
            2);
  EXPECT_EQ(
      guards("split(0, 32), reorder([1, 0]), merge(0, 1), split(0, 64), parallelize(1, TIDx)"), 0);
}

MESHFUSE_TEST(Resizes, ChainsOfRollsGrowLinearly) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  std::string text = "input x: i32[5000]\n";
  for (int round = 0; round < 20; ++round)
    text += formatted("x = x + roll(x, 0, {})\n", 1 << round);
  const Explanation plan = run_checked(world, text + "output x").explain();
  size_t code = 0;
  for (const Explanation::Step& step : plan.steps) code += step.cuda.size();
  EXPECT_LE(plan.steps.size(), 10);
  EXPECT_LE(code, 400000);
}

MESHFUSE_TEST(Resizes, IndicesStayBoundedInLongChains) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  for (const char* round : {"x = reshape(transpose(x, 0, 1), [60, 77])\n",
                            "x = slice(x, 0, 0, 60, 1000000)\n", "x = roll(x, 0, 7)\n"}) {
    std::string text = "input x: f32[60, 77]\n";
    for (int i = 0; i < 60; ++i) text += round;
    run_checked(world, text + "output x");
  }
}

MESHFUSE_TEST(Resizes, ComposeWithLookupsAndTiles) {
  run_checked(world,
              "input a: i8[5, 12] order(1, 0)\ninput i: i32[5, 3]\ninput j: i64[2]\n"
              "b = reshape(pad(index_select(gather(a, 1, i), 0, j), 1, 2, -1), [8])\noutput b");
  run_checked(world,
              "input a: f32[5, 115, 48] strides(118, 1, 590)\nb = a + roll(a, 1, 8)\nc = b + "
              "roll(b, 1, -92)\noutput c");
}

MESHFUSE_TEST(Resizes, OfShortRowsLeaveATileItsWholeVectors) {
  const Plan plan = run_checked(world, kLine + R"(input a: bf16[77 * x, 31, 13] on m[x, _, _]
      b = permute(roll(a, 2, 5), [1, 2, 0])
      output b)");
  EXPECT_EQ(plan.explain().steps.at(0).vector.at("a"), 8);
}

MESHFUSE_TEST(Resizes, TakeEmptyTensors) {
  run_checked(
      world, "input a: f32[1, 2, 4, N]\ninput e: f32[1, 2, 4, M]\nb = cat([a * 2, e], 3)\noutput b",
      {{"N", 8}, {"M", 0}});
  run_checked(world,
              "input a: f32[9]\nb = slice(a, 0, 0, 1)\nc = slice(a, 0, 0, 0)\nd = pad(c, 0, 1, 1, "
              "5)\noutput b\noutput c\noutput d");
}

}  // namespace
}  // namespace meshfuse
