// The passes from graph to graph, in the order in which they run.
#pragma once

#include "base/machine.h"
#include "ir/graph.h"

namespace meshfuse {

/// Replaces the ops whose form depends on sizes, and then those whose form depends on where
/// propagation would put their operand.
Graph write_out_ops(const Graph& graph, const Machine& machine);

/// Complex transforms that follow each other commute. This puts those first that need no exchange.
Graph order_transforms(Graph graph, const Machine& machine);

/// Cuts an op in two where the value between the halves is the best one to send: a reshape after
/// its merging, and an f16 product before it is rounded.
Graph open_up_ops(const Graph& graph);

/// Gives every value that an output needs a whole layout, and drops the rest. Where a pinned or
/// delivered layout differs from the one chosen, a copy carries it. Each output is then a value
/// that is no input, in the layout to deliver.
Graph propagate_layouts(const Graph& graph, const Machine& machine);

/// Writes each statistic out as plain reductions, and cuts into parts the rows that one block or
/// cluster cannot take. The new values get their layouts.
Graph decompose_reductions(const Graph& graph, const GpuProperties& gpu);

/// Rows that lie across memory cost a sector for each element. Where many are looked up, this
/// stores the table row by row first.
Graph turn_tables(Graph graph);

/// Where resize ops read one value at shifts that are near each other, as a stencil does, has them
/// all need the window that covers those. So no element travels twice.
Graph share_windows(Graph graph);

/// Makes each output or custom call's operand that comes of update_halo a copy of what that starts
/// from, in a layout whose shares overlap. It then moves as any other value does.
Graph fill_halos(const Graph& graph);

/// Puts a reshard wherever an op needs an operand in other shares than it has. A value moves to
/// one layout once, however many ops need it there.
Graph insert_reshards(const Graph& graph);

/// Has a library write straight to the copy that is its result's only user.
Graph absorb_copies(Graph graph);

/// Divides inverse transforms by their lengths where a kernel runs anyway, and stores the values
/// around each transform so that its lines are consecutive.
Graph settle_transforms(const Graph& graph);

/// Only a move can overwrite its source in less scratch than a share. So under a scratch limit,
/// this makes one of each rearrangement within a rank that goes into its input.
Graph with_local_moves(Graph graph, const Machine& machine);

/// Checks that every op but a reshard finds its operands where it needs them.
void verify_operands_are_local(const Graph& graph);

}  // namespace meshfuse
