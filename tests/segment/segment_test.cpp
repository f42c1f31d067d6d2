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
    text += fmt::format("x = x + transpose(x, {}, {})\n", round % 6, (round + 1 + round / 6) % 6);
  EXPECT_THAT(kernels_in(text + "output x"), ::testing::AllOf(::testing::Gt(1), ::testing::Le(10)));
}

TEST(Segment, DropsWhatNoOutputNeeds) {
  EXPECT_EQ(
      explain_text("mesh m = (x: 2)\ninput a: f32[4] on m[x]\nb = a on m[_]\nc = -a\noutput c", 2)
          .wire_bytes,
      0);
}

}  // namespace
}  // namespace meshfuse
