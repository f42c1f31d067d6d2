#pragma once

#include "runtime/driver.h"

// Steps that come of compiling a small one-rank program.
namespace meshfuse {

/// Appends the steps of a one-rank program that does the work for `value`. Its inputs and then its
/// outputs are the plan's `buffers`, as `views` show them.
void splice(const Fusion& fusion, ValueId value, std::vector<BufferId> buffers,
            const std::vector<View>& views, const GpuProperties& gpu, RankPlan& plan);

/// Appends the kernels that combine the addends of the partial value `source`, in their order.
void add_combination(const Node& source, const Combination& combination, const GpuProperties& gpu,
                     RankPlan& plan);

/// Appends products and kernels that do attention for one block of queries after another, so that
/// only one block's scores are in memory.
void add_attention_in_blocks(const Node& node, DType type, const LocalAttention& local,
                             const GpuProperties& gpu, RankPlan& plan);

}  // namespace meshfuse
