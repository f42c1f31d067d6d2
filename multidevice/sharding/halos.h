#pragma once

#include "access/storage.h"
#include "ir/graph.h"

namespace meshfuse {

/// Makes each output or custom call's operand that comes of update_halo a copy of what that starts
/// from, in a layout whose shares overlap. It then moves as any other value does.
Graph fill_halos(const Graph& graph);

/// The pieces in sets of one shape. A share, its faces and its edges each need a schedule of their
/// own.
std::vector<Storage> by_shape(const Storage& storage);

}  // namespace meshfuse
