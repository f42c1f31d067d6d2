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

  /// The inputs and then the outputs.
  std::vector<ValueId> arguments() const;
  int64_t wire_bytes() const;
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
  /// Whether it only combines what a collective has exchanged.
  bool is_within_collective = false;
};

/// What one rank runs.
struct RankPlan {
  using Step = std::variant<KernelStep, LocalProduct, LocalExchange>;

  std::vector<LocalBuffer> buffers;
  /// For each buffer that is scratch, where it starts in the workspace.
  std::vector<int64_t> workspace_offsets;
  int64_t workspace_bytes = 0;
  std::vector<Step> steps;
};

SharedPlan plan_shared(const Graph& graph, const Sizes& sizes, const Machine& machine);

/// The first task of a one-rank program, for tests and tools that schedule it themselves.
Body first_body(const SharedPlan& shared);

RankPlan plan_rank(const SharedPlan& shared, int rank, const std::vector<View>& views);

/// The arguments as their layouts store them.
std::vector<View> default_views(const SharedPlan& shared, int rank);

Explanation explain(const SharedPlan& shared, const RankPlan& plan, int rank);

}  // namespace meshfuse
