#pragma once

#include "sharding/memory.h"

namespace meshfuse {

/// Adds the call that writes the value to its tensor, and copies of what it does not take as it
/// lies.
void add_custom_call(ValueId value, LocalMemory& memory);

/// Its workspace is added to `buffers`.
LibraryCalls plan_custom_call(const LocalCall& local, const Graph& graph, int rank,
                              std::vector<LocalBuffer>& buffers);

}  // namespace meshfuse
