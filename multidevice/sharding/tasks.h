// The tasks that a rank's kernels are made of.
#pragma once

#include <functional>

#include "segment/segment.h"
#include "sharding/memory.h"

namespace meshfuse {

/// The tasks that write each root to its `destination`, unless that is empty. Slots are cleared in
/// a step of their own, which this adds.
std::vector<Task> tasks_for(const std::vector<RootGroup>& groups,
                            const std::function<Storage(const Root&)>& destination,
                            LocalMemory& memory);

/// Adds the tasks that copy what has arrived of a reshard to these places.
void add_copies(ValueId reshard, const Storage& places, const LocalMemory& memory,
                std::vector<Task>& tasks);

/// Adds the steps that leave an update in its tensor: a copy of the old elements unless they are
/// there, and a kernel that runs through the new ones.
void add_update(ValueId value, LocalMemory& memory);

}  // namespace meshfuse
