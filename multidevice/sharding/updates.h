#pragma once

#include "sharding/memory.h"

namespace meshfuse {

/// Adds the steps that leave an update in its tensor: a copy of the old elements unless they are
/// there, and a kernel that runs through the new ones.
void add_update(ValueId value, LocalMemory& memory);

}  // namespace meshfuse
