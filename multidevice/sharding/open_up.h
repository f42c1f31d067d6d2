#pragma once

#include "ir/graph.h"

namespace meshfuse {

/// Cuts an op in two where the value between the halves is the best one to send: a reshape after
/// its merging, and an f16 product before it is rounded.
Graph open_up_ops(const Graph& graph);

}  // namespace meshfuse
