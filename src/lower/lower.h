#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernel/kernel.h"
#include "schedule/schedule.h"

namespace meshfuse {

/// A kernel and the numbers for one launch of it.
struct LoweredKernel {
  /// An argument that each call sets from one of its scalars.
  struct ScalarSlot {
    size_t slot;
    ValueId scalar;
    bool imaginary;
  };
  /// An argument that says, in a report of a bad id, which lookup met it.
  struct SiteSlot {
    size_t slot;
    ValueId lookup;
    int64_t extent;
  };
  struct Width {
    int elements;
    std::string limit;
  };

  Kernel kernel;
  int64_t blocks = 0;
  std::vector<int64_t> arguments;
  std::vector<ScalarSlot> scalar_slots;
  std::vector<SiteSlot> site_slots;
  std::vector<int64_t> table;
  /// The plan's buffer for each of the kernel's.
  std::vector<BufferId> buffers;
  /// For each value read or written, the narrowest of its accesses to global memory.
  std::map<ValueId, Width> widths;
  /// Bounds conditions, counted once for each access.
  int guards = 0;

  /// The kernel's number for a buffer that an access uses.
  int buffer_for(BufferId buffer, const Access& access);
};

/// Thrown where a schedule with exact vectors cannot be obeyed.
struct VectorRefusal : UsageError {
  VectorRefusal(ValueId refused, const std::string& why) : UsageError(why), value(refused) {}
  ValueId value;
};

/// The one lowering: it vectorizes, guards, lays out shared memory and places barriers. The body
/// takes the kernel's next blocks. Unless it is the last, they return when it is done.
void lower(const Body& body, const Schedule& schedule, bool is_last, LoweredKernel& lowered);

/// A kernel of one body.
inline LoweredKernel lower(const Body& body, const Schedule& schedule) {
  LoweredKernel lowered;
  lower(body, schedule, /*is_last=*/true, lowered);
  return lowered;
}

}  // namespace meshfuse
