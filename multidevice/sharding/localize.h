#pragma once

#include "base/machine.h"
#include "segment/segment.h"
#include "sharding/local_program.h"
#include "sharding/peer/meetings.h"

namespace meshfuse {

/// Works out a rank's sizes, where each value lies, and which messages need packing and
/// unpacking. Nothing that it decides changes what other ranks send or receive. `views` has the
/// inputs and then the outputs, and they become the first buffers. The rest are scratch.
LocalProgram localize(const Frame& frame, const Segments& segments, const Meetings& meetings,
                      const Machine& machine, int rank, const std::vector<View>& views);

/// Its last part: puts each exchange whose chunks are to overlap on the second stream. The steps
/// that lead to it and follow it, as far as one library call, are cut along with it where they can
/// be, and take turns with its chunks.
void overlap_exchanges(LocalProgram& program, const Frame& frame, int rank);

}  // namespace meshfuse
