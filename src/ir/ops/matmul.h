#pragma once

#include "ir/ops/op.h"

namespace meshfuse {

/// The dimension of a matmul's or a linear's first or second operand that the product sums over.
int contracted_dim(const Node& node, const Graph& graph, size_t operand);

}  // namespace meshfuse
