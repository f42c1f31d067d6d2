#pragma once

#include "support/programs.h"

namespace meshfuse {

/// The options that the suite was started with, for a test that needs a world of its own.
const WorldOptions& suite_options();

/// How many cases a test draws: fewer with --quick.
int rounds_for(int usual);

/// How many calls a test of endurance makes.
int soak_calls();

/// Runs `body` on every rank, and reports each different failure once, with its ranks.
void on_every_rank(const std::function<void(const World&)>& body);

/// `run_counted` on a line of all ranks.
inline Explanation checked(const World& world, const std::string& statements) {
  return run_counted(world, kLine + statements);
}

/// A test whose body runs on every rank, and has `world`.
#define RANK_TEST(suite, name)                            \
  void suite##name##Body(const World& world);             \
  TEST(suite, name) { on_every_rank(suite##name##Body); } \
  void suite##name##Body([[maybe_unused]] const World& world)

}  // namespace meshfuse
