#pragma once

#include "base/machine.h"
#include "ir/graph.h"

// Passes that take a direct move past other ops, so that one kernel does them all.
namespace meshfuse {

/// Puts off a direct move until after the ops that follow it, where they can be done before it and
/// no more bytes travel. One kernel then computes them all and delivers the result.
Graph put_off_moves(const Graph& graph, const Machine& machine);

/// Brings a direct move forward to an input, past ops that have no other operand, where no more
/// bytes travel and its senders could not deliver the result well. One kernel then loads from them.
Graph advance_moves(const Graph& graph, const Machine& machine);

}  // namespace meshfuse
