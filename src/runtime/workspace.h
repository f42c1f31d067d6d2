#pragma once

#include "runtime/driver.h"

namespace meshfuse {

/// Gives each buffer after the `arguments` a place in the workspace. Buffers that no step needs at
/// the same time share memory.
void lay_out_workspace(RankPlan& plan, size_t arguments);

}  // namespace meshfuse
