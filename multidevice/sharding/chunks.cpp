#include "sharding/chunks.h"

#include "access/frame.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/expansion.h"
#include "sharding/cost.h"
#include "sharding/exchanges.h"

namespace meshfuse {
namespace {

constexpr int64_t kMostChunks = 4096;
// A move in place has messages for each pair of chunks.
constexpr int64_t kMostChunksInPlace = 128;
// In a larger world, a few ranks stand for the rest and a margin is left.
constexpr int kMostRanksTried = 64;

// Plans a reshard's route for any rank, with tensors stored as their layouts say.
class Trial {
 public:
  Trial(ValueId reshard, const ReshardEnds& ends, const Graph& graph, const Machine& machine)
      : reshard_(reshard),
        source_(graph[reshard].operands[0]),
        ends_(ends),
        graph_(graph),
        machine_(machine) {}

  bool fits(int64_t chunks) const {
    const bool tries_all = machine_.ranks <= kMostRanksTried;
    std::vector<int> ranks;
    if (tries_all) {
      ranks = sequence(machine_.ranks);
    } else {
      for (const ValueId end : {source_, reshard_}) {
        for (const int rank : sample_ranks(*graph_[end].layout.mesh)) ranks.push_back(rank);
      }
    }
    const int64_t limit = *machine_.scratch_limit / (tries_all ? 1 : 2);
    return std::all_of(ranks.begin(), ranks.end(),
                       [&](int rank) { return fits(rank, chunks, limit); });
  }

 private:
  bool fits(int rank, int64_t chunks, int64_t limit) const {
    const Frame frame(graph_, rank);
    std::vector<LocalBuffer> buffers(2);
    Mailbags bags(buffers, graph_[reshard_].type);
    RouteEnd source = end_of(frame, source_, ends_.source, 0);
    source.is_written = source.tensor && graph_[ends_.source->tensor].op->kind != OpKind::Input;
    RouteEnd target = end_of(frame, reshard_, ends_.target, 1);
    target.is_read = ends_.target_is_read;
    if (const std::optional<Overwrite>& overwrite = ends_.overwrite) {
      const Allocation wanted = frame.allocation(reshard_, graph_[reshard_].layout);
      target.tensor = whole_piece(1, wanted.offset, target.extents, wanted.strides);
      plan_in_place(source, target, values_of(graph_[reshard_].shape), rank,
                    overwrite->memory(frame, *target.tensor), chunks, bags, /*only_scratch=*/true);
      return bags.bytes() <= limit;
    }
    if (!target.tensor && chunks > 1) target.tensor = declared(frame, reshard_, 1);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      bags.clear();
      const Route route = plan_route(source, target, values_of(graph_[reshard_].shape), rank,
                                     {chunk, chunks}, bags);
      if (route.collective && !is_left_to_transport(reshard_, *route.collective, graph_, machine_))
        expand(*route.collective, graph_[reshard_].type, rank, bags.addends);
      if (bags.bytes() > limit) return false;
    }
    return true;
  }

  RouteEnd end_of(const Frame& frame, ValueId value, const std::optional<TensorView>& view,
                  BufferId buffer) const {
    RouteEnd end = {graph_[value].layout, frame.extents(value), std::nullopt};
    if (view) end.tensor = view->within(declared(frame, view->tensor, buffer));
    return end;
  }

  // An input that states no order may come with strides from which no message can leave.
  Piece declared(const Frame& frame, ValueId value, BufferId buffer) const {
    const Node& node = graph_[value];
    std::vector<Int> strides = allocation_of(node.layout, frame.extents(value)).strides;
    if (node.op->kind == OpKind::Input && node.layout.order.empty() &&
        node.layout.strides.empty()) {
      for (Int& stride : strides) stride = stride * 2;
    }
    return whole_piece(buffer, 0, frame.extents(value), strides);
  }

  ValueId reshard_, source_;
  const ReshardEnds& ends_;
  const Graph& graph_;
  const Machine& machine_;
};

}  // namespace

int64_t chunks_of(ValueId reshard, const ReshardEnds& ends, const Graph& graph,
                  const Machine& machine) {
  if (!machine.scratch_limit) return 1;
  const Trial trial(reshard, ends, graph, machine);
  const int64_t most = ends.overwrite ? kMostChunksInPlace : kMostChunks;
  int64_t chunks = 1;
  while (!trial.fits(chunks)) {
    MF_USER_CHECK(chunks < most,
                  "{}: its exchange{} exceeds the scratch limit of {} bytes even in {} chunks",
                  graph[reshard].located(graph.label(reshard)), ends.overwrite ? " in place" : "",
                  *machine.scratch_limit, most);
    chunks = std::min(chunks + 1 + chunks / 4, most);
  }
  return chunks;
}

}  // namespace meshfuse
