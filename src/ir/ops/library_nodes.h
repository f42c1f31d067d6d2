#pragma once

#include "ir/ops/op.h"
#include "meshfuse/custom.h"

// What the nodes that a library or a user's function computes say of their calls.
namespace meshfuse {

/// The dimension of a matmul's or a linear's first or second operand that the product sums over.
int contracted_dim(const Node& node, const Graph& graph, size_t operand);

/// What a node of kind Attention gives. Those with the same operands come of one library call.
enum class AttentionResult { Output, Statistics, QueryGradient, KeyGradient, ValueGradient };

/// The gradient of q, k or v, by its position among the operands.
inline AttentionResult gradient_of(int64_t operand) {
  return static_cast<AttentionResult>(static_cast<int>(AttentionResult::QueryGradient) + operand);
}

/// The operand whose heads and tokens a result has.
inline int operand_like(AttentionResult result) {
  return result == AttentionResult::KeyGradient     ? 1
         : result == AttentionResult::ValueGradient ? 2
                                                    : 0;
}

/// The operands of such a node are q, k and v. For a gradient the output, the statistics and the
/// output's adjoint follow. With lengths, the last two are each row's count of keys and of queries.
struct AttentionNode {
  explicit AttentionNode(const Node& node)
      : result(static_cast<AttentionResult>(node.integers[1][0].value())),
        is_causal(node.integers[0][0].is(1)),
        is_backward(result >= AttentionResult::QueryGradient),
        has_lengths(node.operands.size() % 3 != 0) {}

  AttentionResult result;
  bool is_causal, is_backward, has_lengths;
};

/// What a Transform node computes. An inverse one is not divided by its length.
struct TransformNode {
  explicit TransformNode(const Node& node)
      : dim(static_cast<int>(node.integers[0][0].value())),
        length(node.integers[1][0]),
        is_inverse(node.integers[2][0].is(1)) {}

  int dim;
  /// Of the real side, if there is one.
  Size length;
  bool is_inverse;
};

/// The op of one custom call.
struct CustomRow : Op {
  CustomOp definition;
  /// The sharding rule, for each operand and then for the result.
  std::vector<std::string> letters;
  std::string own_name;
};

inline const CustomRow& custom_row(const Node& node) {
  return static_cast<const CustomRow&>(*node.op);
}

}  // namespace meshfuse
