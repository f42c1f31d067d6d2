#pragma once

#include "base/machine.h"
#include "ir/graph.h"

namespace meshfuse {

/// Replaces the ops whose form depends on sizes, and then those whose form depends on where
/// propagation would put their operand.
Graph write_out_ops(const Graph& graph, const Machine& machine);

}  // namespace meshfuse
