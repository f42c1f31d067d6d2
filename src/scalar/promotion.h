#pragma once

#include <vector>

#include "base/dtype_traits.h"

// PyTorch's rules for the type in which operands meet.
namespace meshfuse {

struct PromotedOperand {
  /// An operand of lower standing counts only if it is of a higher category.
  enum class Standing { Literal, ZeroDimensional, Tensor };
  DType type;
  Standing standing;
};

DType common_type(const std::vector<PromotedOperand>& operands);

/// The type in which arithmetic on `type` is carried out: at least 32 bits.
DType arithmetic_type(DType type);

}  // namespace meshfuse
