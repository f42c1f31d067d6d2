#pragma once

#include "ir/graph.h"

namespace meshfuse {

/// Gives every value that an output needs a whole layout, going forward by the ops' factor rules,
/// and drops the rest. Where a pinned or delivered layout differs from what the operands give, a
/// copy carries it. Each output is then a value that is no input, in the layout to deliver.
Graph propagate_layouts(const Graph& graph);

}  // namespace meshfuse
