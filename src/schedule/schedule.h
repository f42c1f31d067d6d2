#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/gpu.h"
#include "schedule/loop_domain.h"

namespace meshfuse {

/// What a tile's array may hold for idle threads to read, if that is over a third of the tile.
inline constexpr int64_t kMostSpareBytes = 4096;

/// One walk over the block's part of the iteration space.
struct Stage {
  /// A two-dimensional buffer in shared memory, indexed by two of the stage's axes.
  struct Tile {
    AxisId row, column;
  };
  LoopDomain loop;
  /// The loads that the stage copies to shared memory, where later stages read them, or else the
  /// stores that it computes.
  std::vector<int> accesses;
  /// Where one load is copied to. With none, each thread keeps its own elements of the loads for
  /// the next stage, which has the same loops.
  std::optional<Tile> tile{};

  bool copies(const Body& body) const { return !body.accesses[accesses[0]].is_store; }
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
  /// The fewest blocks that must fit on a multiprocessor; 0 to leave that to the compiler.
  int least_resident_blocks = 0;
  /// The loads whose next rows the cache is to fetch while a block that loops works on these.
  std::vector<int> prefetched{};
};

/// Checks that the stages agree on blocks and threads, and do each store once.
void verify(const Schedule& schedule, const Body& body);

}  // namespace meshfuse
