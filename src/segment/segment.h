#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

// Decides which values go to memory and which share a kernel, from facts that all ranks share.
namespace meshfuse {

/// A value that a kernel writes.
struct Root {
  ValueId value;
  /// The reshard whose messages it is written into. With none, it is written as a tensor.
  std::optional<ValueId> reshard;
  /// For each of the value's dimensions, its axis of the group's iteration space. That space is
  /// the shape of the group's first root.
  std::vector<int> axes;
};

/// Groups of roots that need nothing from each other, then the reshards that they feed. The roots
/// of a group share an iteration space.
struct Phase {
  std::vector<std::vector<Root>> groups;
  std::vector<ValueId> reshards;
};

struct Segments {
  std::vector<Phase> phases;
  /// Why a value that is no output goes to memory.
  std::map<ValueId, std::string> cuts;
};

Segments segment(const Graph& graph);

std::string to_string(const Segments& segments, const Graph& graph);

}  // namespace meshfuse
