#pragma once

#include "ir/graph.h"
#include "meshfuse/array.h"

namespace meshfuse {

/// Sees each value of a graph whose sizes are known, just after it is computed.
using Observer = std::function<void(const Graph& graph, ValueId value,
                                    const std::vector<Array>& operands, const Array& result)>;

/// The reference evaluator, for those who need more than its outputs.
Arrays reference(const Fusion& fusion, const Arrays& inputs, const Sizes& sizes,
                 const Scalars& scalars, const Observer& observe);

}  // namespace meshfuse
