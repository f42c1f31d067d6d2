#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/gpu.h"
#include "schedule/loop_domain.h"

namespace meshfuse {

/// One walk over the block's part of the iteration space.
struct Stage {
  /// A two-dimensional buffer in shared memory, indexed by two of the stage's axes.
  struct Tile {
    AxisId row, column;
  };
  LoopDomain loop;
  /// With a tile, the one load that the stage copies into it, and that later stages read there.
  /// Otherwise the stores that it computes.
  std::vector<int> accesses;
  std::optional<Tile> tile{};
};

struct Schedule {
  std::string scheduler;
  std::vector<Stage> stages{};
  /// The stages' domains have this many axes in common, the block axes among them.
  AxisId shared_axes = 0;
  /// The most blocks to run at once on a multiprocessor; 0 for as many as fit.
  int resident_blocks = 0;
  /// Why it looks as it does, for `explain`.
  std::string reason{};
  /// Whether an access that runs along the vector loop must fill whole vectors, or be refused.
  bool exact_vectors = false;
};

/// Checks that the stages agree on blocks and threads, and do each store once.
void verify(const Schedule& schedule, const Body& body);

}  // namespace meshfuse
