#pragma once

#include <meshfuse/gtest.h>

#include "support/programs.h"

namespace meshfuse {

using testing::on_every_rank;
using testing::suite_options;

inline const std::optional<std::string>& quick_option = testing::suite_option("quick");
inline const std::optional<std::string>& soak_option = testing::suite_option("soak");

/// How many cases a test draws: fewer with --quick.
inline int rounds_for(int usual) { return quick_option ? usual / 8 + 1 : usual; }

/// How many calls a test of endurance makes.
inline int soak_calls() { return std::stoi(soak_option.value_or("300")); }

/// `run_counted` on a line of all ranks.
inline Explanation checked(const World& world, const std::string& statements) {
  return run_counted(world, kLine + statements);
}

}  // namespace meshfuse
