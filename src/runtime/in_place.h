#pragma once

#include "runtime/driver.h"
#include "schedule/kernels.h"

// An output that goes into an input must not be written while that is still to be read.

namespace meshfuse {

/// Whether an output is the very tensor that it goes into, with whatever strides that has.
bool is_its_input(const Output& output, const Graph& graph);

/// Throws unless any other output fits in a dense share of its input.
void check_room(const Output& output, const Graph& graph, int rank);

/// Whether a kernel reads an element of `input` only once, at the point that then stores to the
/// same address of `output`.
bool overwrites_as_it_reads(const std::vector<Section>& sections, BufferId input, BufferId output);

/// Changes the views of outputs that the plan writes too early, so that the next plan writes them
/// later. False if there are none.
bool put_off_early_writes(const RankPlan& plan, const Graph& graph, std::vector<View>& views);

}  // namespace meshfuse
