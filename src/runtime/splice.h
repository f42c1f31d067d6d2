#pragma once

#include <vector>

#include "meshfuse/fusion.h"
#include "runtime/driver.h"

namespace meshfuse {

/// Appends the steps of a one-rank program that does the work for `value`. Its inputs and then its
/// outputs are the plan's `buffers`, as `views` show them.
void splice(const Fusion& fusion, ValueId value, std::vector<BufferId> buffers,
            const std::vector<View>& views, const GpuProperties& gpu, RankPlan& plan);

}  // namespace meshfuse
