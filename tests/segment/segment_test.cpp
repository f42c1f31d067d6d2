#include "support/programs.h"

namespace meshfuse {
namespace {

size_t kernels_in(const std::string& text) {
  return run_checked(checked_host(), text).explain().steps.size();
}

TEST(Segment, PutsIndependentOutputsInOneKernel) {
  EXPECT_EQ(
      kernels_in("input a: f32[40, 50]\nb = a + 1\nc = transpose(a, 0, 1)\noutput b\noutput c"), 1);
  EXPECT_EQ(kernels_in("input a: f32[40, 50]\ninput b: f32[7]\nc = -a\nd = -b\noutput c\noutput d"),
            1);
}

TEST(Segment, CutsAtAnyValue) {
  const std::string text =
      "input a: f32[9, 20]\nb = sin(a)\nc = transpose(b, 0, 1)\nd = cast(c, f16)\ne = d * "
      "c\noutput e\n";
  EXPECT_EQ(kernels_in(text), 1);
  for (const char* value : {"b", "c", "d"})
    EXPECT_EQ(kernels_in(text + "schedule " + value + ": cut()"), 2) << value;
}

TEST(Segment, CutsWhereIndicesMultiply) {
  std::string text = "input x: i32[3, 3, 3, 3, 3, 3]\n";
  for (int round = 0; round < 30; ++round)
    text += formatted("x = x + transpose(x, {}, {})\n", round % 6, (round + 1 + round / 6) % 6);
  EXPECT_THAT(kernels_in(text + "output x"), ::testing::AllOf(::testing::Gt(1), ::testing::Le(10)));
}

// How many kernels read an input.
int reads_of(const std::string& input, const Explanation& plan) {
  int count = 0;
  for (const Explanation::Step& step : plan.steps)
    count += static_cast<int>(std::ranges::count(step.reads, input));
  return count;
}

TEST(Segment, ReducesOneInputSeveralWaysInOnePass) {
  for (const char* shape : {"[500, 300]", "[2, 4000000]"}) {
    for (const int dim : {0, 1}) {
      const Explanation plan = explain_text(formatted(
          "input a: f32{0}\nb = sum(a, [{1}])\nc = max(a * a, [{1}])\nd = var(a, [{1}])\n"
          "e = argmin(a, {1})\nf = a + 1\noutput b\noutput c\noutput d\noutput e\noutput f",
          shape, dim));
      EXPECT_EQ(reads_of("a", plan), 1) << plan.to_string();
    }
  }
}

TEST(Segment, RecomputesWhatIsCheapAndStoresWhatIsNot) {
  const auto plan = [](const std::string& sum) {
    return explain_text(
        "input a: f32[900, 900]\ninput b: f32[900, 900]\ninput c: f32[900, 900]\ns = " + sum +
        "\ny = s / sum(s, [0, 1])\noutput y");
  };
  EXPECT_EQ(reads_of("a", plan("exp(a)")), 2);
  EXPECT_EQ(reads_of("s", plan("exp(a)")), 0);
  const Explanation stored = plan("a + b + c");
  EXPECT_EQ(reads_of("a", stored), 1);
  EXPECT_THAT(stored.steps.at(0).boundaries.at("s"), HasSubstr("2 kernels need it"));
}

TEST(Segment, ReadsAnOutputThatAnEarlierKernelWrote) {
  const Explanation plan = explain_text(
      "input a: f32[900, 900]\ninput b: f32[900, 900]\ns = a + b\ny = s / sum(s, [0, 1])\n"
      "output s\noutput y");
  EXPECT_EQ(reads_of("a", plan), 1);
  EXPECT_EQ(reads_of("s", plan), 1);
}

TEST(Segment, SaysWhyEachValueBetweenKernelsIsStored) {
  const Explanation plan =
      explain_text("input a: f32[64, 100]\nb = sum(a, [1])\nc = max(b, [0])\noutput c");
  ASSERT_EQ(step_names(plan), "reduction reduction");
  EXPECT_THAT(plan.to_string(), HasSubstr("b is stored because it reduces other dimensions"));
}

TEST(Segment, ComputesARepeatOnce) {
  const std::string once = "input a: f32[64, 128]\nb = sum(exp(a), [1])\nc = b + ";
  const auto source = [](const std::string& text) { return explain_text(text).steps.at(0).cuda; };
  EXPECT_EQ(source(once + "sum(exp(a), [-1])\noutput c"), source(once + "b\noutput c"));
}

TEST(Segment, KeepsALongChainOfNormsInKernelsOfBoundedSize) {
  std::string text = "input x: f32[4, 64]\n";
  for (int layer = 0; layer < 40; ++layer) text += "x = x + rms_norm(x, 0.5, 1e-3)\n";
  EXPECT_THAT(kernels_in(text + "output x"), ::testing::AllOf(::testing::Gt(2), ::testing::Le(8)));
}

TEST(Segment, StoresAChainThatIsDearToComputeAgain) {
  std::string text = "input x: f32[4194304]\n";
  for (int round = 0; round < 100; ++round) text += "x = x / sqrt(sum(x * x, [0], true) + 1)\n";
  const Explanation plan = explain_text(text + "output x");
  for (const Explanation::Step& step : plan.steps) EXPECT_LE(step.reads.size(), 20);
  // Values that are no longer needed give their memory to later ones.
  EXPECT_LE(plan.workspace_bytes, 3 * 4194304 * 4);
}

TEST(Segment, DropsWhatNoOutputNeeds) {
  EXPECT_EQ(
      explain_text("mesh m = (x: 2)\ninput a: f32[4] on m[x]\nb = a on m[_]\nc = -a\noutput c", 2)
          .wire_bytes,
      0);
}

}  // namespace
}  // namespace meshfuse
