#pragma once

#include <optional>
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
  /// One operand's term of the adjoint, or none if that is zero.
  std::optional<Value> (*gradient)(const Pullback& at) = nullptr;
  /// What a call adds to the graph, if not just one node of this op.
  Value (*expand)(const GraphPointer& graph, const Op& op, const Arguments& arguments) = nullptr;
  /// Makes it a node of another op, after adding what that needs. `layout` is where a Statistic's
  /// operand will be.
  void (*write_out)(Node& node, const GraphPointer& graph, const Layout& layout) = nullptr;
  const ScalarOp* scalar = nullptr;
  Resizing (*resize)(const Node& node, const Graph& graph) = nullptr;
  Value (*decompose)(const Node& node, const std::vector<Value>& operands,
                     const Rows& rows) = nullptr;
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

/// A dimension counted from the front. Throws if it is out of range.
int checked_dim(const Size& dim, const std::vector<Size>& shape);

/// Stands for a size of the next node that cannot be written down before names have values.
Size unknown_size(const Graph& graph, size_t dim);

Factors broadcast_factors(const Node& node, const Graph& graph, size_t operand);

/// The type to which an elementwise op first converts one of its operands.
DType operand_type(const Node& node, const Graph& graph, size_t operand);

Number literal_value(const Node& node);
/// Each integer scalar that the node converts to an integer type, with that type.
std::vector<std::pair<ValueId, DType>> converted_scalars(const Node& node, const Graph& graph);

/// The dimension of the first operand that the first integer parameter names.
int dim_of(const Node& node, const Graph& graph);
/// The first of the dimensions that an Update's keys stand for, and how many they are.
std::pair<int, int> updated_dims(const Node& node);
std::string bad_id_message(const std::string& site, int64_t id, int64_t extent);

}  // namespace meshfuse
