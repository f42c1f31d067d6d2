#pragma once

#include <map>
#include <string>

#include "ir/graph.h"

namespace meshfuse {

using Shapes = std::map<std::string, Shape>;

/// `sizes` plus the names that mesh axes and the inputs' global shapes give. `shapes` may leave
/// inputs out. With no `world_size`, a `*` axis gives nothing. Throws where two disagree.
Sizes solve_sizes(const Graph& graph, const Shapes& shapes, Sizes sizes,
                  std::optional<int> world_size);

/// The graph with a number for every size, and its schedules turned into layouts. A graph with no
/// mesh gets one of rank 0. With no `world_size`, layouts are dropped.
Graph bind_sizes(const Graph& graph, const Sizes& sizes, std::optional<int> world_size);

}  // namespace meshfuse
