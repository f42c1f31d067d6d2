#pragma once

#include "runtime/driver.h"

namespace meshfuse {

/// Appends the kernels that combine the addends of the partial value `source`, in their order. They
/// come of compiling that reduction as a program of its own.
void add_combination(const Node& source, const Combination& combination, const GpuProperties& gpu,
                     RankPlan& plan);

}  // namespace meshfuse
