#pragma once

#include <string_view>
#include <vector>

#include "ir/ops/op.h"

// What the C++ calls and the parser share in building a graph.
namespace meshfuse {

/// A value of `graph`: a number becomes a literal.
Value as_value(const std::shared_ptr<Graph>& graph, const Operand& operand);

Value apply(const std::shared_ptr<Graph>& graph, const Op& op, const Arguments& arguments);

}  // namespace meshfuse
