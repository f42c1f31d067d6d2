#include "access/trace.h"

#include <algorithm>

#include "ir/ops/op.h"

namespace meshfuse {

int Trace::need(ValueId value, const Index& index) {
  std::vector<Use>& uses = uses_[value];
  for (size_t i = 0; i < uses.size(); ++i) {
    if (uses[i].index == index) return static_cast<int>(i);
  }
  uses.push_back({index});
  return static_cast<int>(uses.size()) - 1;
}

void Trace::complete(const std::function<bool(ValueId, const std::vector<Use>&)>& is_leaf) {
  // Operands come earlier in the map, so this walk meets what it adds.
  for (auto entry = uses_.end(); entry != uses_.begin();) {
    auto& [value, uses] = *--entry;
    if (is_leaf(value, uses)) continue;
    const Node& node = graph_[value];
    for (const ValueId operand : node.operands) {
      const Factors factors = node.op->factors(node, graph_[operand]);
      for (Use& use : uses) {
        Index index;
        for (const std::optional<int>& dim : factors) {
          index.push_back(dim ? use.index[*dim] : pool_.constant(0));
        }
        use.operands.push_back(need(operand, index));
      }
    }
  }
}

std::vector<std::optional<int>> plain_axes(const Index& index, const std::vector<Expr>& variables) {
  std::vector<std::optional<int>> axes;
  for (const Expr& entry : index) {
    const auto found = std::find(variables.begin(), variables.end(), entry);
    axes.push_back(found == variables.end() ? std::nullopt
                                            : std::optional<int>(found - variables.begin()));
  }
  return axes;
}

}  // namespace meshfuse
