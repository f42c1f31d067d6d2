#pragma once

#include <map>
#include <vector>

#include "kernel/kernel.h"
#include "schedule/schedule.h"

namespace meshfuse {

/// A kernel and the numbers for one launch of it.
struct LoweredKernel {
  Kernel kernel;
  int64_t blocks = 0;
  std::vector<int64_t> arguments;
  /// Row-major, with `kernel.table_columns` columns.
  std::vector<int64_t> table;
  /// The plan's buffer for each of the kernel's.
  std::vector<BufferId> buffers;
  /// For each value read or written, the narrowest of its accesses to global memory.
  std::map<ValueId, int> widths;
  /// Bounds conditions, counted once for each access.
  int guards = 0;
};

/// The one lowering: it vectorizes, guards, lays out shared memory and places barriers.
LoweredKernel lower(const Body& body, const Schedule& schedule);

}  // namespace meshfuse
