#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/gpu.h"

namespace meshfuse {

/// What planning knows of a world. It is the same on all ranks.
struct Machine {
  int ranks = 1;
  /// What every rank's GPU has at least.
  GpuProperties gpu{};
  /// For each rank, the host that it is on. With none, they are all on one.
  std::vector<int> hosts{};
  /// Whether the transport has collectives of its own.
  bool has_collectives = true;
  /// The most scratch memory that one exchange may take on a rank.
  std::optional<int64_t> scratch_limit{};

  int host_of(int rank) const { return hosts.empty() ? 0 : hosts[rank]; }
};

}  // namespace meshfuse
