#pragma once

#include "runtime/driver.h"

namespace meshfuse {

/// Gives each buffer after the `arguments` a place in the workspace. Buffers that no step needs at
/// the same time share memory.
/// Large scratch goes into one of the outputs in `lodgings`, if it ends before that is written.
void lay_out_workspace(RankPlan& plan, size_t arguments, const std::vector<BufferId>& lodgings);

}  // namespace meshfuse
