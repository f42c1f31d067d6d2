#pragma once

#include <string>
#include <vector>

#include "access/body.h"
#include "base/gpu.h"

// Decides which values go to memory and which share a kernel, from facts that all ranks share.
namespace meshfuse {

/// A value that a kernel writes.
struct Root {
  ValueId value;
  /// The reshard whose messages it is written into. With none, it is written as a tensor.
  std::optional<ValueId> reshard;
  /// For each of the value's dimensions, its axis of the group's iteration space, or kNoAxis.
  std::vector<int> axes;
  /// If set, `axes` are those of this value, which the root holds in another shape.
  std::optional<ValueId> shaped_like{};
};

/// Roots that share an iteration space.
struct RootGroup {
  /// Each axis is as long as this dimension of this value.
  std::vector<std::pair<ValueId, int>> axes;
  std::vector<Root> roots;
  Reductions reductions{};
};

/// Groups that need nothing from each other, then the reshards that they feed. A value that an
/// earlier phase stored is read, and any other is computed.
struct Phase {
  /// Matmuls and updates, which come first.
  std::vector<ValueId> products;
  std::vector<RootGroup> groups;
  std::vector<ValueId> reshards;
};

/// One root's use of a value in memory.
struct Read {
  size_t phase, group;
  /// Whether the group's kernel needs each element at a point of its own. Never for a product.
  bool spans_group;
};

struct Segments {
  std::vector<Phase> phases;
  /// Why a value that is no output goes to memory.
  std::map<ValueId, std::string> cuts;
  /// For each value, in the phases' order.
  std::vector<std::vector<Read>> reads;
};

Segments segment(const Graph& graph, const GpuProperties& gpu);

std::string to_string(const Segments& segments, const Graph& graph);

}  // namespace meshfuse
