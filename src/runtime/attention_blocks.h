#pragma once

#include "runtime/driver.h"

namespace meshfuse {

/// Appends products and kernels that do attention for one block of queries after another, so that
/// only one block's scores are in memory.
void add_attention_in_blocks(const Node& node, DType type, const LocalAttention& local,
                             const GpuProperties& gpu, RankPlan& plan);

}  // namespace meshfuse
