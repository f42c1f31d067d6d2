#pragma once

#include "runtime/driver.h"
#include "schedule/kernels.h"

// An output that goes into an input must not be written while that is still to be read.

namespace meshfuse {

/// Finds the inputs and scratch of which a kernel reads each element only once, at the point that
/// then stores to the same address of an output or of scratch.
void note_safe_pairs(const std::vector<Section>& sections, const Graph& graph,
                     const std::vector<View>& views, const std::vector<LocalBuffer>& buffers,
                     KernelStep& kernel);

/// Changes the views of outputs that the plan writes too early, so that the next plan writes them
/// later. False if there are none.
bool put_off_early_writes(const RankPlan& plan, const SharedPlan& shared, std::vector<View>& views);

}  // namespace meshfuse
