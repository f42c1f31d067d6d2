#pragma once

#include "sharding/memory.h"

namespace meshfuse {

/// Adds the library calls that write a matmul to its tensor, and copies of what they cannot take as
/// it lies.
void add_product(ValueId value, LocalMemory& memory);

}  // namespace meshfuse
