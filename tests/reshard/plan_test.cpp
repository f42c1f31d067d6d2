#include "support/programs.h"

namespace meshfuse {
namespace {

std::string collectives(const std::string& shape, const std::string& from, const std::string& to,
                        int rank = 0) {
  const std::string text =
      formatted("mesh m = (y: 2, x: 4)\nmesh one = (x: 1)\ninput a: f32{} on {}\noutput a on {}",
                shape, from, to);
  return collective_names(explain_text(text, 8, {}, rank));
}

TEST(ReshardPlan, NamesThePattern) {
  EXPECT_EQ(collectives("[8, 8]", "m[x, _]", "m[_, x]"), "all_to_all");
  EXPECT_EQ(collectives("[8, 8, 7]", "m[x, _, y]", "m[_, x, y]"), "all_to_all");
  EXPECT_EQ(collectives("[8, 9]", "m[x, _]", "m[_, x]"), "send_recv");
  EXPECT_EQ(collectives("[8, 8]", "m[x, y]", "m[x, _]"), "all_gather");
  EXPECT_EQ(collectives("[8, 8]", "m[x, y]", "m[y, x]", 1), "send_recv");
  EXPECT_EQ(collectives("[8, 8]", "one[_, _]", "m[_, _]"), "broadcast");
  EXPECT_EQ(collectives("[8, 8]", "one[_, _]", "m[x, y]"), "scatter");
  EXPECT_EQ(collectives("[8, 8]", "m[x, y]", "one[_, _]"), "gather");
  EXPECT_EQ(collectives("[8, 8]", "m[_, y]", "m[x, y]"), "");
  EXPECT_EQ(collectives("[8, 8]", "m[x, _]", "m[x:balanced, _]"), "");
}

TEST(ReshardPlan, PacksWithOneKernelForAnyRankCount) {
  const std::string text =
      "mesh m = (x: *)\ninput a: f32[N * x, N * x] on m[x, _]\nb = transpose(a, 0, 1)\noutput b on "
      "m[x, _]";
  const Explanation few = explain_text(text, 4, {{"N", 4096}});
  const Explanation many = explain_text(text, 16, {{"N", 4096}}, 5);
  EXPECT_EQ(few.steps[0].pieces, 4);
  EXPECT_EQ(many.steps[0].pieces, 16);
  EXPECT_EQ(few.steps[0].cuda, many.steps[0].cuda);
}

TEST(ReshardPlan, CountsPastThirtyTwoBits) {
  const Explanation plan = explain_text(
      "mesh m = (x: 2)\ninput a: i8[4096, 1024, 1024] on m[x, _, _]\noutput a on m[_, x, _]", 2);
  EXPECT_EQ(plan.wire_bytes, int64_t{1} << 31);
  EXPECT_EQ(plan.values.at("a").local_shape, (LocalShape{4096, 512, 1024}));
}

TEST(ReshardPlan, GoesWholeUnderALimitThatItsScratchFits) {
  for (const char* statements : {"output a on m[_, _]", "b = roll(a, 0, 1)\noutput b on m[x, _]"}) {
    const Fusion fusion = Fusion::parse(formatted(
        "mesh m = (x: 8)\ninput a: f32[8192, 1024] on m[x, _] order(0, 1)\n{}", statements));
    EXPECT_EQ(step_names(explain(fusion, {.scratch_limit = 16384})), step_names(explain(fusion)));
  }
}

TEST(ReshardPlan, SpreadsTheLoadOverReplicas) {
  const std::string text =
      "mesh m = (x: 2)\nmesh n = (x: 4) ranks [2, 3, 4, 5]\ninput a: u8[100] on m[_]\noutput a on "
      "n[_]";
  for (const int rank : {0, 1})
    EXPECT_EQ(explain_text(text, 6, {}, rank).steps.at(0).bytes_sent, 200);
}

}  // namespace
}  // namespace meshfuse
