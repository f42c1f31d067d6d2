#include "sharding/exchanges.h"

#include <algorithm>

#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/pattern.h"
#include "reshard/reduction.h"
#include "sharding/cost.h"

namespace meshfuse {
namespace {

// Below this, latency is a large part of a step's time.
constexpr double kMostSmallBytes = 1 << 20;

// A product's addends are rounded to bf16 already.
bool comes_of_a_product(ValueId value, const Graph& graph) {
  for (std::set<ValueId> open = {value}; !open.empty();) {
    const Node& node = graph[open.extract(std::prev(open.end())).value()];
    if (partial_axes(node.layout).empty()) continue;
    if (is_library_call(node)) return true;
    open.insert_range(node.operands);
  }
  return false;
}

}  // namespace

std::vector<std::vector<ValueId>> bundled(const std::vector<ValueId>& reshards,
                                          const Graph& graph) {
  std::vector<std::vector<ValueId>> bundles;
  std::map<std::string, size_t> kinds;
  for (const ValueId reshard : reshards) {
    const Node& target = graph[reshard];
    const Layout& source = graph[target.operands[0]].layout;
    const Shape shape = values_of(target.shape);
    std::string kind(collective_name(source, target.layout, shape));
    if (elements_received(source, target.layout, shape) * size_of(target.type) > kMostSmallBytes) {
      kind = resolves(source, target.layout)
                 ? std::to_string(reshard)
                 : ownership_of(source).to_string() + ownership_of(target.layout).to_string();
    }
    const size_t bundle = kinds.try_emplace(kind, bundles.size()).first->second;
    if (bundle == bundles.size()) bundles.emplace_back();
    bundles[bundle].push_back(reshard);
  }
  return bundles;
}

std::optional<LibraryForm> library_form(ValueId reshard, const Graph& graph) {
  const Node& target = graph[reshard];
  const ValueId source = target.operands[0];
  const Layout& layout = graph[source].layout;
  const DType type = target.type;
  if (!collective_kind(layout, target.layout, values_of(target.shape))) return std::nullopt;
  if (!resolves(layout, target.layout)) return LibraryForm{DType::U8, size_of(type), ""};
  if (layout.pending == kPendingChoice) return LibraryForm{DType::U8, size_of(type), "sum"};
  const bool is_sum = layout.pending == "sum";
  if (category_of(type) == Category::Complex && is_sum)
    return LibraryForm{type == DType::C64 ? DType::F32 : DType::F64, 2, "sum"};
  // NCCL's maximum and minimum drop NaN, and it rounds a narrow sum at every step.
  const bool suits = category_of(type) == Category::Integer ? type != DType::I16
                     : type == DType::BF16 ? comes_of_a_product(source, graph)
                                           : (type == DType::F32 || type == DType::F64) &&
                                                 (is_sum || layout.pending == "prod");
  return suits ? std::optional(LibraryForm{type, 1, layout.pending}) : std::nullopt;
}

bool is_left_to_transport(ValueId reshard, const LocalCollective& collective, const Graph& graph,
                          const Machine& machine) {
  const std::vector<int64_t>& counts = collective.counts;
  return machine.has_collectives && library_form(reshard, graph) &&
         (collective.kind != CollectiveKind::ReduceScatter ||
          std::ranges::count(counts, counts[0]) == std::ssize(counts));
}

}  // namespace meshfuse
