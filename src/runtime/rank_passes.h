#pragma once

#include "runtime/driver.h"
#include "schedule/kernels.h"

// The passes over one rank's steps.
namespace meshfuse {

struct BufferUses {
  std::set<BufferId> reads, writes;
};

/// What peers do with a window counts as a write when its meeting opens, or a read when it closes.
/// What runs on the second stream counts at its Mark too.
BufferUses uses_of(const std::vector<RankPlan::Step>& steps, size_t position);

/// The positions of the Fork and the Join that belong to a Mark.
std::pair<size_t, size_t> forked_after(const std::vector<RankPlan::Step>& steps, size_t mark);

/// Has kernels open and close the plan's last meeting, whose closing step is still to be added: its
/// own where their blocks may wait, and else kernels of one block.
void place_waits(RankPlan& plan, const Machine& machine);

/// Finds the inputs and scratch of which a kernel reads each element only once, at the point that
/// then stores to the same address of an output or of scratch.
void note_safe_pairs(const std::vector<Section>& sections, const Graph& graph,
                     const std::vector<View>& views, const std::vector<LocalBuffer>& buffers,
                     KernelStep& kernel);

/// An output that goes into an input must not be written while that is still to be read. This
/// changes the views of outputs that the plan writes too early, so that the next plan writes them
/// later. False if there are none.
bool put_off_early_writes(const RankPlan& plan, const SharedPlan& shared, std::vector<View>& views);

/// Gives each buffer after the `arguments` a place in the workspace. Buffers that no step needs at
/// the same time share memory.
/// Large scratch goes into one of the outputs in `lodgings`, if it ends before that is written.
void lay_out_workspace(RankPlan& plan, size_t arguments, const std::vector<BufferId>& lodgings);

}  // namespace meshfuse
