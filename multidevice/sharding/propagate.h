#pragma once

#include "base/machine.h"
#include "ir/graph.h"

namespace meshfuse {

/// Gives every value that an output needs a whole layout, and drops the rest. Where a pinned or
/// delivered layout differs from the one chosen, a copy carries it. Each output is then a value
/// that is no input, in the layout to deliver.
Graph propagate_layouts(const Graph& graph, const Machine& machine);

}  // namespace meshfuse
