#pragma once

#include "ir/ops/op.h"
#include "meshfuse/custom.h"

namespace meshfuse {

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
