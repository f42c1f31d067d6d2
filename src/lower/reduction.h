#pragma once

#include "lower/stage.h"

namespace meshfuse {

/// Emits the stages of a body that reduces: a pass through each row for every level of reductions,
/// all within the loop over rows. Where a thread has no loop along its row, later passes find
/// their values in registers.
void lower_reductions(const Body& body, const Schedule& schedule, const Position& position,
                      const std::vector<PlannedStage>& planned, LoweredKernel& lowered,
                      Emitter& emitter);

}  // namespace meshfuse
