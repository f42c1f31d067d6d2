#pragma once

#include <memory>
#include <optional>

#include "ir/graph.h"

namespace meshfuse {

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

}  // namespace meshfuse
