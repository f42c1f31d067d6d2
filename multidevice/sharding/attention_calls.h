#pragma once

#include <vector>

#include "sharding/memory.h"

namespace meshfuse {

/// Adds the work for Attention nodes that differ only in which result they give.
void add_attention(const std::vector<ValueId>& values, const GpuProperties& gpu,
                   LocalMemory& memory);

/// Whether two nodes are such.
bool come_of_one_call(const Node& a, const Node& b);

}  // namespace meshfuse
