#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "meshfuse/array.h"
#include "scalar/scalar_ops.h"

// An op is one row here: the parser, the printer, typing, sharding, the reference evaluator and
// code generation all read it.
namespace meshfuse {

enum class OpKind {
  Input,
  Literal,
  /// A row of the scalar table.
  Elementwise,
  Cast,
  Where,
  /// Each element is an element of the operand.
  Move,
  /// The operand under another layout. Only the compiler makes these.
  Reshard,
};

struct Parameter {
  enum class Kind { Tensor, Integer, Integers, Type };
  std::string_view name;
  Kind kind = Kind::Tensor;
};

/// For each dimension of an operand, the result's dimension that it runs along, if any.
using Factors = std::vector<std::optional<int>>;

struct Op {
  std::string_view name;
  OpKind kind;
  std::vector<Parameter> parameters;
  /// Sets the node's type and shape. Runs again once sizes have values.
  void (*infer)(Node& node, const Graph& graph);
  /// The sharding rule.
  Factors (*factors)(const Node& node, const Node& operand) = nullptr;
  /// Fills `result` from whole operands, for the reference evaluator.
  void (*evaluate)(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                   const Array& result) = nullptr;
  const ScalarOp* scalar = nullptr;
};

/// Throws, with a suggestion, if there is none.
const Op& find_op(std::string_view name);

// The rows, by family.
std::vector<Op> elementwise_ops();
std::vector<Op> shape_ops();

/// A dimension counted from the front. Throws if it is out of range.
int checked_dim(const Size& dim, const std::vector<Size>& shape);

/// The type to which an elementwise op or `where` first converts one of its operands.
DType operand_type(const Node& node, const Graph& graph, size_t operand);

Number literal_value(const Node& node);

}  // namespace meshfuse
