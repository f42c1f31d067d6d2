#pragma once

#include "support/programs.h"

namespace meshfuse {

/// The options that the suite was started with, for a test that needs a world of its own.
const WorldOptions& suite_options();

/// How many calls a test of endurance makes.
int soak_calls();

/// Runs `body` on every rank, and reports each different failure once, with its ranks.
void on_every_rank(const std::function<void(const World&)>& body);

/// `run_counted` on a line of all ranks.
inline Explanation checked(const World& world, const std::string& statements) {
  return run_counted(world, kLine + statements);
}

/// Leaves a sum pending over every mesh axis that splits nothing.
inline void make_partial(Layout& layout) {
  if (!layout.mesh) return;
  for (const MeshAxis& axis : layout.mesh->axes()) layout.partial.push_back(axis.name);
  for (const std::vector<Split>& splits : layout.splits) {
    for (const Split& split : splits) std::erase(layout.partial, split.axis);
  }
}

}  // namespace meshfuse

/// A test whose body runs on every rank, and has `world`.
#define RANK_TEST(suite, name)                            \
  void suite##name##Body(const World& world);             \
  TEST(suite, name) { on_every_rank(suite##name##Body); } \
  void suite##name##Body([[maybe_unused]] const World& world)
