#pragma once

#include "ir/graph.h"

namespace meshfuse {

/// Has each value computed once: later users of a repeat take the first. A repeat that has a name
/// stays, as a copy. Sizes must be known.
Graph merge_repeats(const Graph& graph);

}  // namespace meshfuse
