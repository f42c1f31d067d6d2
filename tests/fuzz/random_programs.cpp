// Runs random programs against the reference, on thread ranks with drawn options.
//   random_programs DEVICE FIRST_SEED COUNT
// Each one that fails is shrunk, and saved as failure_SEED.mf with the command that runs it.
#include <fstream>
#include <print>

#include "fuzz/generator.h"
#include "support/programs.h"

namespace {

using namespace meshfuse;

// Each world takes so many programs, since it is slow to start on a GPU.
constexpr int64_t kProgramsInWorld = 25;

WorldOptions options_for(int64_t seed, const std::string& device) {
  Dice dice(seed / kProgramsInWorld);
  WorldOptions options = {dice.pick<int>({1, 1, 2, 2, 3, 4, 4, 6, 8}), device,
                          dice.one_in(2) ? "peer" : "copy", 120, true};
  if (dice.one_in(2)) options.overlap_bytes = dice.pick<int>({100, 4000});
  if (dice.one_in(8)) options.scratch_limit = 40000;
  return options;
}

void run(const World& world, const std::string& text) {
  const Fusion fusion = Fusion::parse(text);
  const Plan plan = Program(fusion, world).prepare();
  meshfuse::testing::run_checked(fusion, plan, meshfuse::testing::seeded_inputs(world, plan));
}

// The kind of error, without the numbers and names that shrinking changes.
std::string outcome(const WorldOptions& options, const std::string& text) {
  std::string error =
      error_of([&] { launch(options, [&](const World& world) { run(world, text); }); });
  if (error.contains("is expected")) return "a wrong result";
  std::erase_if(error, [](char letter) { return std::isalpha(letter) == 0; });
  return error;
}

void save_failure(int64_t seed, const WorldOptions& options, const std::string& text) {
  const std::string kind = outcome(options, text);
  const std::string small = kind == "noerror" ? text : shrunk(text, [&](const std::string& edit) {
    return outcome(options, edit) == kind;
  });
  std::ofstream(formatted("failure_{}.mf", seed)) << formatted(
      "# meshfuse run --check --device {} --ranks {} --transport {} --overlap {}{}\n{}",
      options.device, options.ranks, options.transport, options.overlap_bytes,
      options.scratch_limit ? formatted(" --scratch-limit {}", *options.scratch_limit) : "", small);
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  const int64_t end = std::stoll(arguments.at(1)) + std::stoll(arguments.at(2));
  int failures = 0;
  int refusals = 0;
  for (int64_t seed = std::stoll(arguments[1]); seed < end; ++seed) {
    const WorldOptions options = options_for(seed, arguments[0]);
    const auto program_of = [&](int64_t own) {
      return random_program(own, options.ranks, own % 2 == 1);
    };
    const std::string error = error_of([&, first = seed] {
      launch(options, [&](const World& world) {
        for (int64_t own = first; own < end && own / kProgramsInWorld == first / kProgramsInWorld;
             ++own) {
          world.barrier();
          if (world.rank() == 0) seed = own;
          run(world, program_of(own));
        }
      });
    });
    if (error == "no error") continue;
    if (error.contains("scratch") && options.scratch_limit) {
      ++refusals;
      continue;
    }
    std::println(stderr, "seed {}: {}", seed, error);
    save_failure(seed, options, program_of(seed));
    ++failures;
  }
  std::println("{} programs: {} failed, and {} did not fit their scratch limit", arguments[2],
               failures, refusals);
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "random_programs DEVICE FIRST_SEED COUNT: %s\n", error.what());
  return 2;
}
