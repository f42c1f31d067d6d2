#pragma once

#include "base/text.h"
#include "ir/builder.h"
#include "ir/ops/strided_loops.h"
#include "ir/sizes.h"
#include "meshfuse/ops.h"

// What the rows of ops are written with. Each family of ops has a file.
namespace meshfuse {

std::vector<Op> elementwise_ops();
std::vector<Op> shape_ops();
std::vector<Op> resize_ops();
std::vector<Op> lookup_ops();
std::vector<Op> create_ops();
std::vector<Op> reduce_ops();
std::vector<Op> statistic_ops();
std::vector<Op> segment_ops();
std::vector<Op> update_ops();
std::vector<Op> matmul_ops();
std::vector<Op> attention_ops();
std::vector<Op> fourier_ops();
std::vector<Op> halo_ops();
std::vector<Op> ordering_ops();
std::vector<Op> composite_ops();
std::vector<Op> gradient_ops();

/// The row of an op that is written out as other ops when it is called.
inline Op composite(std::string_view name, std::vector<Parameter> parameters,
                    decltype(Op::expand) expand) {
  return {.name = name,
          .kind = OpKind::Composite,
          .parameters = std::move(parameters),
          .expand = expand};
}

/// Throws unless it is true or false.
bool checked_flag(std::string_view name, const Size& flag);
/// Throws unless a value to fill with has no dimensions.
void check_fill(const std::vector<Size>& shape);

/// Throws if two shapes are known to differ outside one dimension.
void check_alike_but_for(int dim, const std::vector<Size>& a, const std::vector<Size>& b);

/// Gives a node its first operand's type and shape.
void infer_copy(Node& node, const Graph& graph);
/// Gives the result its first operand's bytes.
void evaluate_copy(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                   const Array& result);

/// False only if both are known and differ.
inline bool may_be_equal(const Size& a, const Size& b) {
  return !a.known() || !b.known() || a == b;
}

/// None if the shapes are known not to broadcast.
std::optional<std::vector<Size>> broadcast(std::vector<Size> a, std::vector<Size> b);
/// False only if it is known not to.
bool broadcasts_to(const std::vector<Size>& from, const std::vector<Size>& to);

/// Throws if the node is an integer literal that an integer `type` cannot hold.
void check_literal_fits(const Node& node, DType type);
void check_ids(const Node& ids);
/// For the reference: an id as a position below `extent`. Throws if it is out of range.
int64_t read_id(const Node& node, const Array& ids, int64_t position, int64_t extent);
std::string bad_start_message(const std::string& site, int64_t start, int64_t last);

/// One step of `grad`, from a node's result to one of its operands. A rule may leave dimensions
/// broadcast and types widened. Complex adjoints are conjugates, so one rule serves both
/// categories.
struct Pullback {
  /// A copy, since a rule adds to the graph.
  Node node;
  Value result, adjoint;
  size_t position;

  Value operand(size_t k) const { return {result.graph(), node.operands[k]}; }
  const Graph& graph() const { return *result.graph(); }
};

/// The rule of an op that passes its operand on.
inline std::optional<Value> same_adjoint(const Pullback& at) { return at.adjoint; }

/// A reduction's result or adjoint, with ones for the reduced dimensions.
Value with_reduced_dims(const Value& value, const Pullback& at);

/// Zeros in the shape of `table`, with `terms` added where `gather` would read them.
Value scattered(const Value& terms, int dim, const Value& ids, const Value& table);

}  // namespace meshfuse
