#include "transport/islands.h"

#include "support/programs.h"

namespace meshfuse {
namespace {

TEST(Islands, HoldOnlyRanksThatAllReachEachOther) {
  // Rank 2 reaches 1, which does not reach it. Ranks 4 and 5 are on another host.
  const std::vector<Reach> reaches = {{{0, 1, 2}, "a"},    {{0, 1}, "no link"}, {{0, 1, 2, 3}, ""},
                                      {{2, 3}, "no link"}, {{4, 5}, ""},        {{4, 5}, ""}};
  std::string problem;
  const Islands islands = form_islands({6, {}, {0, 0, 0, 0, 1, 1}}, reaches, problem);
  EXPECT_THAT(islands.first_ranks, ElementsAre(0, 0, 2, 2, 4, 4));
  EXPECT_THAT(islands.numbers, ElementsAre(0, 1, 0, 1, 0, 1));
  EXPECT_EQ(problem, "ranks 0 and 3 cannot map each other's memory: no link");
}

TEST(Islands, OnlyReshardsWithinThemAreDirect) {
  const Fusion fusion = Fusion::parse(R"(mesh m = (y: 2, x: 4)
      input a: f32[8, 8, 8] on m[_, y, x]
      b = copy(a) on m[x, y, _]
      output b on m[x, _, y]
      output a)");
  const Explanation plan = explain(fusion, {.transport = "peer", .ranks_per_host = 4});
  std::vector<bool> are_direct;
  for (const Explanation::Step& step : plan.steps) {
    if (step.kind == "collective") are_direct.push_back(step.reason.contains("peers"));
  }
  EXPECT_THAT(are_direct, ElementsAre(true, false));
}

}  // namespace
}  // namespace meshfuse
