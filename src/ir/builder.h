#pragma once

#include <vector>

#include "ir/ops/op.h"
#include "scalar/promotion.h"

// What the C++ calls and the parser share in building a graph.
namespace meshfuse {

/// A value of `graph`: a number becomes a literal.
Value as_value(const GraphPointer& graph, const Operand& operand);

/// The same, but throws if it is complex.
Value real_value(const GraphPointer& graph, const Operand& operand);

/// Calls an op.
Value apply(const GraphPointer& graph, const Op& op, const Arguments& arguments);
/// Adds one node, whatever a call of its op would add.
Value add_node(const GraphPointer& graph, const Op& op, const Arguments& arguments);

/// Adds a cast only if the types differ.
Value as_type(const Value& a, DType type);

/// With a dimension of size one at that position of the result.
Value unsqueezed(const Value& a, int dim);
/// The indices along one dimension of a shape, as i64, with ones for the other dimensions.
Value counting(const GraphPointer& graph, const std::vector<Size>& shape, int dim);
Value full_like(const Value& a, const Operand& value);
/// Ids as i64, with negative ones counted from the end. It is a lookup, so it reports bad ones.
Value from_front(const Value& ids, const Size& extent);

/// Applies `function` in f32 at least, and rounds once. Integers give f32.
template <class Function>
Value widely(const Value& a, Function function) {
  const DType type = is_floating(a.type()) ? a.type() : DType::F32;
  return as_type(function(as_type(a, arithmetic_type(type))), type);
}

}  // namespace meshfuse
