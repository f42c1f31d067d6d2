// Fourier transforms, from their order in a program to a rank's library calls.
#pragma once

#include "base/machine.h"
#include "sharding/memory.h"

namespace meshfuse {

/// Complex transforms that follow each other commute. This puts those first that need no exchange.
Graph order_transforms(Graph graph, const Machine& machine);

/// Once moves are explicit: divides inverse transforms by their lengths where a kernel runs anyway,
/// and stores the values around each transform so that its lines are consecutive.
Graph settle_transforms(const Graph& graph);

/// Adds the calls that write a transform to its tensor, and copies of what they cannot take.
void add_transform(ValueId value, bool is_only_reader, LocalMemory& memory);

/// Whether the library takes these boxes in few calls.
bool can_transform(const Graph& graph, ValueId value, const Piece& operand, const Piece& result);
LibraryCalls plan_transform(const Graph& graph, ValueId value, const Piece& operand,
                            const Piece& result);

}  // namespace meshfuse
