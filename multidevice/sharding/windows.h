#pragma once

#include "ir/graph.h"

namespace meshfuse {

/// Where resize ops read one value at shifts that are near each other, as a stencil does, has them
/// all need the window that covers those. So no element travels twice.
Graph share_windows(Graph graph);

}  // namespace meshfuse
