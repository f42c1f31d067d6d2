// Lets the chunks of a large exchange run beside the steps on either side of it.
#pragma once

#include "base/machine.h"
#include "sharding/local_program.h"

namespace meshfuse {

/// The first of the chunks that a reshard goes in for that, which may be the only one. All ranks
/// agree.
Chunk overlapping_chunks(ValueId reshard, const Graph& graph, const Machine& machine);

/// Puts each such exchange on the second stream. The steps that lead to it and follow it, as far as
/// one library call, are cut along with it where they can be, and take turns with its chunks.
void overlap_exchanges(LocalProgram& program, const Frame& frame, int rank);

}  // namespace meshfuse
