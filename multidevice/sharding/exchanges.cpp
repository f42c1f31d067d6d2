#include "sharding/exchanges.h"

#include "access/row_shape.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/intersection.h"
#include "reshard/pattern.h"
#include "sharding/cost.h"

namespace meshfuse {
namespace {

// Below this, latency is a large part of a step's time.
constexpr double kMostSmallBytes = 1 << 20;
constexpr int64_t kMostChunks = 4096;

// A product's addends are rounded to bf16 already.
bool comes_of_a_product(ValueId value, const Graph& graph) {
  const Node& node = graph[value];
  const auto pending =
      std::find_if(node.operands.begin(), node.operands.end(),
                   [&](ValueId operand) { return !partial_axes(graph[operand].layout).empty(); });
  return node.op->kind == OpKind::Matmul ||
         (pending != node.operands.end() && comes_of_a_product(*pending, graph));
}

}  // namespace

std::vector<std::vector<ValueId>> bundled(const std::vector<ValueId>& reshards, const Graph& graph,
                                          const Machine& machine) {
  std::vector<std::vector<ValueId>> bundles;
  std::map<std::string_view, size_t> small;
  for (const ValueId reshard : reshards) {
    const Node& target = graph[reshard];
    const Layout& source = graph[target.operands[0]].layout;
    const Shape shape = values_of(target.shape);
    const bool is_small =
        elements_received(source, target.layout, shape) * size_of(target.type) <= kMostSmallBytes &&
        chunks_of(reshard, graph, machine) == 1;
    const size_t bundle =
        is_small ? small.try_emplace(collective_name(source, target.layout, shape), bundles.size())
                       .first->second
                 : bundles.size();
    if (bundle == bundles.size()) bundles.emplace_back();
    bundles[bundle].push_back(reshard);
  }
  return bundles;
}

int64_t chunks_of(ValueId reshard, const Graph& graph, const Machine& machine) {
  if (!machine.scratch_limit) return 1;
  const Node& target = graph[reshard];
  const Node& source = graph[target.operands[0]];
  const int64_t copies = partial_axes(source.layout).empty() ? 1 : 2;
  if (copies == 1 && elements_moved(source.layout, target.layout, values_of(target.shape)) == 0)
    return 1;
  const int64_t most = (copies * product(largest_share(source)) + product(largest_share(target))) *
                       size_of(target.type);
  // Chunks are whole rows, which may be up to twice their share.
  const int64_t chunks = most + most / 8 <= *machine.scratch_limit
                             ? 1
                             : ceil_div(2 * most + most / 4, *machine.scratch_limit);
  MF_USER_CHECK(chunks <= kMostChunks,
                "{}: a scratch limit of {} bytes would cut its exchange into more than {} chunks",
                target.located(graph.label(reshard)), *machine.scratch_limit, kMostChunks);
  return chunks;
}

std::optional<LibraryForm> library_form(ValueId reshard, const Graph& graph) {
  const Node& target = graph[reshard];
  const ValueId source = target.operands[0];
  const Layout& layout = graph[source].layout;
  const DType type = target.type;
  if (!collective_kind(layout, target.layout, values_of(target.shape))) return std::nullopt;
  if (partial_axes(layout).empty()) return LibraryForm{DType::U8, size_of(type), ""};
  if (layout.pending == kPendingChoice) return LibraryForm{DType::U8, size_of(type), "sum"};
  const bool is_sum = layout.pending == "sum";
  if (category_of(type) == Category::Complex && is_sum)
    return LibraryForm{type == DType::C64 ? DType::F32 : DType::F64, 2, "sum"};
  // NCCL's maximum and minimum drop NaN, and it rounds a narrow sum at every step.
  const bool suits = category_of(type) == Category::Integer ? type != DType::I16
                     : type == DType::BF16                  ? comes_of_a_product(source, graph)
                                           : (type == DType::F32 || type == DType::F64) &&
                                                 (is_sum || layout.pending == "prod");
  return suits ? std::optional(LibraryForm{type, 1, layout.pending}) : std::nullopt;
}

}  // namespace meshfuse
