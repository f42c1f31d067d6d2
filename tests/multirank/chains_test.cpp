// A slice of the random programs. The tool random_programs runs more, and shrinks what fails.
#include "fuzz/generator.h"
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

void run_chains(const World& world, bool reduces) {
  const int rounds = world.device() == "cuda" ? (world.size() == 1 ? 100 : 15)
                     : world.size() == 1      ? 1500
                                              : 120;
  // Give --gtest_random_seed to draw other programs.
  const int first = GTEST_FLAG_GET(random_seed) * rounds;
  for (int round = first; round < first + rounds_for(rounds); ++round) {
    const std::string text = random_program(round * 16 + world.size(), world.size(), reduces);
    const std::string error = error_of([&] { run_checked(world, text); });
    if (error != "no error") throw Error(formatted("round {}: {}", round, error));
  }
}

MESHFUSE_TEST(Chains, GiveTheReferenceResult) { run_chains(world, /*reduces=*/false); }
MESHFUSE_TEST(Chains, WithReductionsGiveTheReferenceResult) { run_chains(world, /*reduces=*/true); }

}  // namespace
}  // namespace meshfuse
