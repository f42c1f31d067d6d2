#pragma once

#include "base/gpu.h"
#include "schedule/reduction/row_geometry.h"
#include "schedule/schedule.h"

// Schedules for bodies that reduce. One that runs through its rows once is a reduction, and one
// that comes back to them a normalization.
namespace meshfuse {

/// What a block takes of the rows at a time. Whatever is left along them is a loop.
struct Blocking {
  struct Side {
    int64_t threads = 1, unroll = 1;
  };

  ByRole<Side> sides;
  /// Blocks that share each row.
  int64_t cluster = 1;
  bool keeps_in_shared = false, prefetches = false;
  /// As in Schedule.
  int least_resident_blocks = 0;
};

Blocking choose_blocking(const RowGeometry& rows, const GpuProperties& gpu);

Schedule schedule_reduction(const RowGeometry& rows, const Blocking& blocking);

}  // namespace meshfuse
