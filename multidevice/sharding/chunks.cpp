// In how many chunks a reshard goes.
#include <algorithm>
#include <cmath>

#include "access/row_shape.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/expansion.h"
#include "sharding/cost.h"
#include "sharding/exchanges.h"
#include "sharding/rules.h"
#include "sharding/step_parts.h"

namespace meshfuse {
namespace {

constexpr int64_t kMostChunks = 4096;
// A move in place has messages for each pair of chunks.
constexpr int64_t kMostChunksInPlace = 128;
// In a larger world, a few ranks stand for the rest and a margin is left.
constexpr int kMostRanksTried = 64;
constexpr int64_t kMostOverlappingChunks = 16;
// How far from a reshard a library call is looked for.
constexpr ValueId kMostOpsPassed = 32;

// An end of a route, with its tensor stored as its layout says.
RouteEnd declared_end(const Frame& frame, ValueId value, const std::optional<TensorView>& view,
                      BufferId buffer) {
  RouteEnd end = {frame.graph()[value].layout, frame.extents(value), std::nullopt};
  if (!view) return end;
  const Node& node = frame.graph()[view->tensor];
  const Extents& extents = frame.extents(view->tensor);
  std::vector<Int> strides = allocation_of(node.layout, extents).strides;
  // An input that states no order may come with strides from which no message can leave.
  if (node.op->kind == OpKind::Input && node.layout.order.empty() && node.layout.strides.empty()) {
    for (Int& stride : strides) stride = stride * 2;
  }
  end.tensor = view->within(whole_piece(buffer, 0, extents, strides));
  return end;
}

// Plans a rank's route, to see whether its scratch is within `limit`.
bool fits(ValueId reshard, const ReshardEnds& ends, int64_t chunks, int rank, int64_t limit,
          const Graph& graph, const Machine& machine) {
  const Frame frame(graph, rank);
  const Node& node = graph[reshard];
  const Shape shape = values_of(node.shape);
  std::vector<LocalBuffer> buffers(2);
  Mailbags bags(buffers, node.type);
  RouteEnd source = declared_end(frame, node.operands[0], ends.source, 0);
  source.is_written = source.tensor && graph[ends.source->tensor].op->kind != OpKind::Input;
  // Several chunks always go to a tensor.
  const TensorView own = {reshard, sequence(shape.size())};
  RouteEnd target =
      declared_end(frame, reshard, chunks > 1 ? ends.target.value_or(own) : ends.target, 1);
  target.is_read = ends.target_is_read;
  if (ends.overwrite) {
    const Allocation wanted = frame.allocation(reshard, node.layout);
    target.tensor = whole_piece(1, wanted.offset, target.extents, wanted.strides);
    plan_in_place(source, target, shape, rank, ends.overwrite->memory(frame, *target.tensor),
                  chunks, bags, /*only_scratch=*/true);
    return bags.bytes() <= limit;
  }
  for (int64_t chunk = 0; chunk < chunks && bags.bytes() <= limit; ++chunk) {
    bags.clear();
    const Route route = plan_route(source, target, shape, rank, {chunk, chunks}, bags);
    if (route.collective && !is_left_to_transport(reshard, *route.collective, graph, machine))
      expand(*route.collective, node.type, rank, bags.addends);
  }
  return bags.bytes() <= limit;
}

// Whether a library call just before the reshard, and one just after, can be cut along a dimension.
int calls_cut_along(int dim, ValueId reshard, const Graph& graph) {
  const ValueId source = graph[reshard].operands[0];
  Stored calls = {{reshard, {}}};
  for (ValueId id = std::max(source - kMostOpsPassed, 0); id <= source; ++id) {
    if (is_library_call(graph[id]) || graph[id].op->kind == OpKind::Reshard) calls[id];
  }
  const auto is_cut = [&](const auto& need) {
    const Node& node = graph[need.first];
    return need.second && is_library_call(node) &&
           runs_through_an_operand(node, graph, *need.second);
  };
  const int before = std::ranges::any_of(needs_of({{source, dim}}, calls, graph), is_cut) ? 1 : 0;
  for (ValueId id = reshard + 1; id < std::min(graph.size(), reshard + kMostOpsPassed); ++id) {
    if (!is_library_call(graph[id]) && graph[id].op->kind != OpKind::Reshard) continue;
    for (int own = 0; own < std::ssize(graph[id].shape) && is_library_call(graph[id]); ++own) {
      if (needs_of({{id, own}}, calls, graph)[reshard] == dim) return before + 1;
    }
    calls[id];
  }
  return before;
}

Chunk overlapping_chunks(ValueId reshard, const Graph& graph, const Machine& machine) {
  const Node& target = graph[reshard];
  const Node& source = graph[target.operands[0]];
  if (machine.overlap_bytes <= 0 || target.layout.preimage) return {};
  const double bytes = elements_received(source.layout, target.layout, values_of(target.shape)) *
                       size_of(target.type);
  const auto wanted = static_cast<int64_t>(std::min<double>(
      std::ceil(bytes / static_cast<double>(machine.overlap_bytes)), kMostOverlappingChunks));
  Chunk best;
  std::tuple<bool, int, bool> most;
  for (const int dim : allocation_order(target.layout, target.shape.size())) {
    const int64_t count =
        std::min({wanted, largest_share(source)[dim], largest_share(target)[dim]});
    if (count < 2) continue;
    // A dimension that stays as it is split has one run in each chunk.
    const std::tuple merit(count == wanted, calls_cut_along(dim, reshard, graph),
                           *source.layout.mesh == *target.layout.mesh &&
                               !target.layout.splits[dim].empty() &&
                               source.layout.splits[dim] == target.layout.splits[dim]);
    if (!best.dim || merit > most) std::tie(best, most) = std::pair(Chunk{0, count, dim}, merit);
  }
  return best;
}

}  // namespace

Chunk first_chunk(ValueId reshard, const ReshardEnds& ends, const Graph& graph,
                  const Machine& machine) {
  // Chunks that overlap need all their scratch at once.
  if (!machine.scratch_limit)
    return ends.overwrite ? Chunk() : overlapping_chunks(reshard, graph, machine);
  std::set<int> ranks = sample_ranks(*graph[reshard].layout.mesh);
  ranks.merge(sample_ranks(*graph[graph[reshard].operands[0]].layout.mesh));
  const bool tries_all = machine.ranks <= kMostRanksTried;
  for (int rank = 0; tries_all && rank < machine.ranks; ++rank) ranks.insert(rank);
  const int64_t limit = *machine.scratch_limit / (tries_all ? 1 : 2);
  const int64_t most = ends.overwrite ? kMostChunksInPlace : kMostChunks;
  int64_t chunks = 1;
  const auto has_room = [&](int rank) {
    return fits(reshard, ends, chunks, rank, limit, graph, machine);
  };
  while (!std::ranges::all_of(ranks, has_room)) {
    MF_USER_CHECK(chunks < most,
                  "{}: its exchange{} exceeds the scratch limit of {} bytes even in {} chunks",
                  graph[reshard].located(graph.label(reshard)), ends.overwrite ? " in place" : "",
                  *machine.scratch_limit, most);
    chunks = std::min(chunks + 1 + chunks / 4, most);
  }
  return {0, chunks};
}

}  // namespace meshfuse
