#pragma once

#include "ir/ops/op.h"

// What the ops that work along some dimensions of their first operand share.
namespace meshfuse {

inline bool reduces(const Node& node) {
  return node.op->kind == OpKind::Reduce || node.op->kind == OpKind::ReduceParts;
}

inline bool sums_segments(const Node& node) {
  return node.op->kind == OpKind::Segments || node.op->kind == OpKind::SegmentParts;
}

inline bool is_in_parts(const Node& node) {
  return node.op->kind == OpKind::ReduceParts || node.op->kind == OpKind::SegmentParts;
}

inline bool works_on_rows(const Node& node) {
  return reduces(node) || sums_segments(node) || node.op->kind == OpKind::Statistic;
}

/// In rising order: those that the first integer parameter lists or that the ids of segments span,
/// or else the last.
std::vector<int> reduced_dims(const Node& node, const Graph& graph);
/// How many elements go into each result, over all ranks.
Size reduced_count(const Node& node, const Graph& graph);

/// Keeps the reduced dimensions as ones if a second integer parameter says so.
void infer_reduced_shape(Node& node, const Graph& graph);
/// Throws if a reduced dimension has no elements.
void check_not_empty(const Node& node, const Graph& graph);
/// Adds a node that works in the accumulator's type.
Value expand_reduce(const std::shared_ptr<Graph>& graph, const Op& op, const Arguments& arguments);

Factors reduce_factors(const Node& node, const Graph& graph, size_t operand);

/// The bits, with a sign, that tell a value's elements apart. They are fewer than its type's if
/// casts have made it of a narrower one.
int significant_bits(ValueId value, const Graph& graph);

/// What a reduction by `op` gives for no elements.
Number identity_of(const ScalarOp& op, DType type);
/// The op that does a Reduce or Segments op in parts.
const Op& in_parts(const Op& reduction);

}  // namespace meshfuse
