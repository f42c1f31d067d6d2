#pragma once

#include "ir/graph.h"

namespace meshfuse {

/// Makes every Put an Update, with the ops that work out its keys.
Graph key_updates(const Graph& graph);

}  // namespace meshfuse
