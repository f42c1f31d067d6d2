#include <bit>

#include "base/text.h"
#include "ir/layout.h"
#include "ir/ops/reduce.h"
#include "ir/sizes.h"

namespace meshfuse {
namespace {

using Key = std::tuple<const Op*, std::vector<int64_t>, std::string>;

Key key_of(const Node& node, const Graph& graph) {
  std::vector<int64_t> numbers = {static_cast<int64_t>(node.type),
                                  std::bit_cast<int64_t>(node.real), node.cut,
                                  std::ssize(node.operands)};
  numbers.append_range(node.operands);
  std::vector<std::vector<Size>> lists = node.integers;
  if (reduces(node)) lists[0] = to_sizes(reduced_dims(node, graph));
  for (const std::vector<Size>& list : lists) {
    numbers.push_back(std::ssize(list));
    // A size that only happens to equal a literal must not change the kernel.
    for (const Size& size : list) numbers.insert(numbers.end(), {size.value(), size.is_run_time()});
  }
  return {node.op, numbers, ownership_of(node.layout).to_string() + join(node.layout.halo)};
}

}  // namespace

Graph merge_repeats(const Graph& graph) {
  Graph result;
  std::map<Key, ValueId> firsts;
  std::map<ValueId, ValueId> repeats;
  rewrite(graph, result, [&](Node node) {
    for (ValueId& operand : node.operands) {
      if (const auto repeat = repeats.find(operand); repeat != repeats.end())
        operand = repeat->second;
    }
    if (node.op->kind == OpKind::Input || node.op->kind == OpKind::Scalar ||
        (node.cut && !node.name.empty()) || !node.schedule.empty())
      return result.append(std::move(node));
    const auto [first, is_new] = firsts.try_emplace(key_of(node, result), result.size());
    if (is_new) return result.append(std::move(node));
    if (node.name.empty()) return first->second;
    repeats[result.size()] = first->second;
    return result.append(as_copy_of(std::move(node), first->second));
  });
  return result;
}

}  // namespace meshfuse
