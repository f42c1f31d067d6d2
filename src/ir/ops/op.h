#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "ir/layout.h"
#include "meshfuse/array.h"
#include "meshfuse/op_table.h"
#include "scalar/scalar_ops.h"

// An op is one row here: the parser, the printer, typing, sharding, the reference evaluator and
// code generation all read it.
namespace meshfuse {

enum class OpKind {
  Input,
  /// A number that each call passes.
  Scalar,
  Literal,
  /// A row of the scalar table.
  Elementwise,
  Cast,
  Where,
  /// Each element is the operand's element that the factors name.
  Move,
  Reshape,
  /// One dimension is made of stretches of the operands.
  Resize,
  /// One dimension of the first operand is read at the positions that the second holds.
  Lookup,
  Iota,
  Random,
  /// Combines elements along some dimensions, by its row of the scalar table.
  Reduce,
  /// The same for each of several parts of those elements. Only the compiler makes these.
  ReduceParts,
  /// The result of a ReduceParts for the part at hand.
  OwnPart,
  /// Adds the first operand's slices into the slots that the second names. The compiler makes it a
  /// SegmentParts, which has slots for each of several parts of the slices.
  Segments,
  SegmentParts,
  /// Becomes other ops once sizes are known.
  Deferred,
  /// The first operand with other elements at the positions that keys name. It meets none twice.
  Update,
  /// A product of matrices, which a library computes.
  Matmul,
  /// One result of attention or of its backward pass. Only the compiler makes these.
  Attention,
  /// A Fourier transform along one dimension. Only the compiler makes these.
  Transform,
  /// A function of the user's.
  Custom,
  /// Becomes reductions and other ops once its layout is known.
  Statistic,
  /// Becomes other ops when it is called, so no node has it.
  Composite,
  /// The operand on the first rank along each axis that it is not partial over yet, and zero on the
  /// others. Only the compiler makes these.
  Addend,
  /// The operand under another layout. Only the compiler makes these.
  Reshard,
};

/// For each dimension of an operand, the result's dimension that it runs along, if any.
using Factors = std::vector<std::optional<int>>;

struct Resizing {
  int dim;
  Size extent;
  /// In the result's order.
  std::vector<Stretch<Size>> stretches;
  /// The operand that fills what the stretches leave.
  std::optional<int> fill{};
};

class Rows;
struct Pullback;

struct Op {
  std::string_view name;
  OpKind kind;
  std::vector<Parameter> parameters;
  /// Sets the node's type and shape. Runs again once sizes have values.
  void (*infer)(Node& node, const Graph& graph) = nullptr;
  /// The sharding rule.
  Factors (*factors)(const Node& node, const Graph& graph, size_t operand) = nullptr;
  /// Fills `result` from whole operands, for the reference evaluator.
  void (*evaluate)(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                   const Array& result) = nullptr;
  const ScalarOp* scalar = nullptr;
  Resizing (*resize)(const Node& node, const Graph& graph) = nullptr;
  /// What a call adds to the graph, if not just one node of this op.
  Value (*expand)(const std::shared_ptr<Graph>& graph, const Op& op,
                  const Arguments& arguments) = nullptr;
  Value (*decompose)(const Node& node, const std::vector<Value>& operands,
                     const Rows& rows) = nullptr;
  /// One operand's term of the adjoint, or none if that is zero.
  std::optional<Value> (*gradient)(const Pullback& at) = nullptr;
  /// Makes it a node of another op, after adding what that needs. `layout` is where a Statistic's
  /// operand will be.
  void (*write_out)(Node& node, const std::shared_ptr<Graph>& graph,
                    const Layout& layout) = nullptr;
};

inline bool is_library_call(const Node& node) {
  const OpKind kind = node.op->kind;
  return kind == OpKind::Matmul || kind == OpKind::Attention || kind == OpKind::Transform ||
         kind == OpKind::Custom;
}

/// The name by which users know a library call.
std::string_view called_op(const Node& node, const Graph& graph);

/// Throws, with a suggestion, if there is none.
const Op& find_op(std::string_view name);

// The rows, by family.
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

/// A dimension counted from the front. Throws if it is out of range.
int checked_dim(const Size& dim, const std::vector<Size>& shape);

/// Throws unless it is true or false.
bool checked_flag(std::string_view name, const Size& flag);
/// Throws unless a value to fill with has no dimensions.
void check_fill(const std::vector<Size>& shape);

/// Throws if two shapes are known to differ outside one dimension.
void check_alike_but_for(int dim, const std::vector<Size>& a, const std::vector<Size>& b);

/// Gives a node its first operand's type and shape.
void infer_copy(Node& node, const Graph& graph);

/// False only if both are known and differ.
inline bool may_be_equal(const Size& a, const Size& b) {
  return !a.known() || !b.known() || a == b;
}

/// Stands for a size of the next node that cannot be written down before names have values.
Size unknown_size(const Graph& graph, size_t dim);

/// None if the shapes are known not to broadcast.
std::optional<std::vector<Size>> broadcast(std::vector<Size> a, std::vector<Size> b);
/// False only if it is known not to.
bool broadcasts_to(const std::vector<Size>& from, const std::vector<Size>& to);
Factors broadcast_factors(const Node& node, const Graph& graph, size_t operand);

/// The type to which an elementwise op first converts one of its operands.
DType operand_type(const Node& node, const Graph& graph, size_t operand);

/// Throws if the node is an integer literal that an integer `type` cannot hold.
void check_literal_fits(const Node& node, DType type);
Number literal_value(const Node& node);
/// Each integer scalar that the node converts to an integer type, with that type.
std::vector<std::pair<ValueId, DType>> converted_scalars(const Node& node, const Graph& graph);

void check_ids(const Node& ids);
/// For the reference: an id as a position below `extent`. Throws if it is out of range.
int64_t read_id(const Node& node, const Array& ids, int64_t position, int64_t extent);
int looked_up_dim(const Node& node, const Graph& graph);
/// The first of the dimensions that an Update's keys stand for, and how many they are.
std::pair<int, int> updated_dims(const Node& node);
std::string bad_start_message(const std::string& site, int64_t start, int64_t last);
std::string bad_id_message(const std::string& site, int64_t id, int64_t extent);

}  // namespace meshfuse
