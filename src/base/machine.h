#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/gpu.h"

namespace meshfuse {

/// The exchanges that a transport may have an algorithm of its own for.
enum class CollectiveKind { AllGather, Broadcast, AllReduce, ReduceScatter, Reduce };

/// The sets of ranks whose kernels can use each other's memory.
struct Islands {
  /// For each rank, the first on its island, and its own position there.
  std::vector<int> first_ranks, numbers;
  /// The most ranks on any one GPU.
  int ranks_on_gpu = 1;
  /// Where a rank receives more bytes than these, the library of collectives is faster.
  int64_t most_moved = INT64_MAX, most_reduced = INT64_MAX;
};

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
  /// With the `peer` transport.
  std::optional<Islands> islands{};
  /// If positive, the size of the chunks in which larger exchanges overlap other steps.
  int64_t overlap_bytes = 0;

  int host_of(int rank) const { return hosts.empty() ? 0 : hosts[rank]; }
};

}  // namespace meshfuse
