#pragma once

#include <string>
#include <variant>
#include <vector>

#include "lower/lower.h"
#include "meshfuse/explain.h"
#include "sharding/localize.h"

// The passes, in order. Nothing here needs a device or another rank.
namespace meshfuse {

/// What every rank works out alike.
struct SharedPlan {
  Machine machine;
  Graph graph;
  Segments segments;
  Meetings meetings{};

  int64_t wire_bytes() const;
  /// Whether any reshard goes as messages between ranks.
  bool has_messages() const;
  /// For each reshard that may be left to the transport, those that `rank` does it with.
  std::vector<std::vector<int>> groups_of(int rank) const;
};

struct KernelStep {
  LoweredKernel lowered;
  std::map<BufferId, int64_t> elements_written;
  /// At most, and with repeats.
  std::map<BufferId, int64_t> elements_read;
  /// With the kernel's source.
  Explanation::Step description;
  std::set<ValueId> results{};
  /// Pairs of a buffer that it reads and one that it writes, which may be the same memory.
  std::set<std::pair<BufferId, BufferId>> safe_in_place{};
  /// Whether it is a small part of a collective or a library call, and so no step to the user.
  bool is_helper = false;
};

/// What one rank runs.
struct RankPlan {
  using Step = std::variant<KernelStep, LibraryCalls, LocalExchange, LocalMeeting, StreamStep>;

  std::vector<LocalBuffer> buffers;
  /// For each buffer that is scratch, where it starts in the workspace or the exposed scratch.
  std::vector<int64_t> workspace_offsets;
  int64_t workspace_bytes = 0;
  std::vector<Step> steps;
  int64_t exposed_bytes = 0;
};

SharedPlan plan_shared(const Graph& graph, const Sizes& sizes, const Machine& machine);

/// The first task of a one-rank program, for tests and tools that schedule it themselves.
Body first_body(const SharedPlan& shared);

/// The steps alone, with no source for kernels and no places for scratch.
RankPlan plan_steps(const SharedPlan& shared, int rank, const std::vector<View>& views);

RankPlan plan_rank(const SharedPlan& shared, int rank, std::vector<View> views);

/// The arguments as their layouts store them.
std::vector<View> default_views(const SharedPlan& shared, int rank);

Explanation explain(const SharedPlan& shared, const RankPlan& plan, int rank);

}  // namespace meshfuse
