#pragma once

#include "base/gpu.h"
#include "ir/graph.h"

namespace meshfuse {

/// Writes each statistic out as plain reductions, and cuts into parts the rows that one block or
/// cluster cannot take. Every value must have its layout, and the new ones get theirs.
Graph decompose_reductions(const Graph& graph, const GpuProperties& gpu);

}  // namespace meshfuse
