#pragma once

#include "runtime/driver.h"

namespace meshfuse {

/// Has kernels open and close the plan's last meeting, whose closing step is still to be added: its
/// own where their blocks may wait, and else kernels of one block.
void place_waits(RankPlan& plan, const Machine& machine);

}  // namespace meshfuse
