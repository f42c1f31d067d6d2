#include <algorithm>
#include <span>
#include <utility>

#include "access/ownership.h"
#include "ir/layout.h"
#include "sharding/passes.h"

namespace meshfuse {
namespace {

// Result index i is operand index `i + shift`, where that is in [low, high). A roll's indices run
// past the operand's ends, and wrap.
struct ShiftedRead {
  int64_t shift, low, high;
  Layout* need;
};

std::optional<ShiftedRead> as_shifted_read(Layout& need) {
  if (!need.preimage) return std::nullopt;
  const int dim = need.preimage->dim;
  const int64_t extent = need.preimage->extent;
  const std::vector<Stretch<int64_t>>& stretches = need.preimage->stretches;
  if (stretches.empty() || stretches[0].step != 1 || !gives_one_run(need.splits[dim]))
    return std::nullopt;
  const Stretch<int64_t>& first = stretches[0];
  if (stretches.size() == 1)
    return {{first.source - first.start, first.source, first.source + first.length, &need}};
  const int64_t shift = first.source - (2 * first.source > extent ? extent : 0);
  return {{shift, shift, shift + extent, &need}};
}

// `reads` are in the order of their shifts.
void share_window(std::span<const ShiftedRead> reads, int64_t operand_extent) {
  Layout window = *reads[0].need;
  Preimage preimage = {
      window.preimage->dim, window.preimage->extent, {}, reads.back().shift - reads[0].shift};
  const int64_t low = std::ranges::min(reads, {}, &ShiftedRead::low).low;
  const int64_t high = std::ranges::max(reads, {}, &ShiftedRead::high).high;
  for (const int64_t turn : {-operand_extent, int64_t{0}, operand_extent}) {
    const int64_t begin = std::max(low, turn);
    const int64_t end = std::min(high, turn + operand_extent);
    if (begin < end)
      preimage.stretches.push_back({0, begin - reads[0].shift, end - begin, begin - turn});
  }
  window.preimage = std::make_shared<Preimage>(std::move(preimage));
  // A window that went all the way round would hold an element twice.
  if (largest_extent(window, window.preimage->dim, operand_extent) > operand_extent) return;
  for (const ShiftedRead& read : reads) *read.need = window;
}

}  // namespace

Graph share_windows(Graph graph) {
  std::map<std::tuple<ValueId, int, int64_t, std::string>, std::vector<ShiftedRead>> families;
  for (Node& node : graph.nodes) {
    for (size_t k = 0; k < node.needs.size(); ++k) {
      const std::optional<ShiftedRead> read = as_shifted_read(node.needs[k]);
      if (!read) continue;
      Layout shares = ownership_of(node.needs[k]);
      const auto preimage = std::exchange(shares.preimage, nullptr);
      families[{node.operands[k], preimage->dim, preimage->extent, shares.to_string()}].push_back(
          *read);
    }
  }
  for (auto& [key, reads] : families) {
    auto [value, dim, share, text] = key;
    for (const Split& split : reads[0].need->splits[dim])
      share /= ranks_along(*reads[0].need, split);
    std::ranges::stable_sort(reads, {}, &ShiftedRead::shift);
    for (size_t begin = 0, end = 1; begin < reads.size(); ++end) {
      if (end < reads.size() && reads[end].shift - reads[end - 1].shift <= share) continue;
      if (end - begin > 1)
        share_window({&reads[begin], end - begin}, graph[value].shape[dim].value());
      begin = end;
    }
  }
  return graph;
}

}  // namespace meshfuse
