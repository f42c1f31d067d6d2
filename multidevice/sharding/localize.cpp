#include "sharding/localize.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "ir/sizes.h"
#include "kernel/meeting.h"
#include "sharding/calls.h"
#include "sharding/exchanges.h"
#include "sharding/memory.h"
#include "sharding/peer/direct_router.h"
#include "sharding/tasks.h"

namespace meshfuse {
namespace {

class Localizer {
 public:
  Localizer(const Frame& frame, const Meetings& meetings, const Machine& machine, int rank,
            const std::vector<View>& views)
      : frame_(frame),
        graph_(frame.graph()),
        machine_(machine),
        rank_(rank),
        memory_(frame, views),
        meetings_(meetings),
        direct_(meetings, machine, rank, memory_),
        uses_(graph_.size()),
        live_uses_(graph_.live_uses()) {
    for (const Node& node : graph_.nodes) {
      for (const ValueId operand : node.operands) ++uses_[operand];
    }
  }

  LocalProgram run(const Segments& segments) {
    for (const auto& cut : std::views::reverse(segments.cuts)) {
      const Piece& tensor = memory_.tensor_for(cut.first);
      // What only an update uses is written where that will be.
      const Node& node = graph_[cut.first];
      if (node.op->kind == OpKind::Update && uses_[node.operands[0]] == 1 &&
          segments.cuts.contains(node.operands[0]) && !meetings_.cuts.contains(cut.first))
        memory_.tensors.emplace(node.operands[0], tensor);
    }
    for (size_t i = 0; i < segments.phases.size(); ++i)
      add_phase(segments.phases[i], meetings_.during[i], meetings_.after[i]);
    for (const auto& [reshard, bags] : mailbags_) {
      MF_USER_CHECK(bags.bytes() <= machine_.scratch_limit.value_or(INT64_MAX),
                    "{}: its exchange takes {} bytes of scratch, and the limit is {}. Store its "
                    "tensors as their layouts say",
                    graph_[reshard].located(graph_.label(reshard)), bags.bytes(),
                    *machine_.scratch_limit);
    }
    return memory_.finish();
  }

 private:
  // A phase's reshards that go as messages, by how they go; and all that fill halos.
  struct Moves {
    std::vector<ValueId> whole, halos;
    std::map<std::string, std::vector<ValueId>> overlapping;
    std::map<ValueId, int64_t> chunked;
    std::vector<std::pair<Overwrite, int64_t>> in_place;
  };

  void add_phase(const Phase& phase, std::span<const Window> during,
                 std::span<const Window> after) {
    written_.clear();
    for (const RootGroup& group : phase.groups) {
      for (const Root& root : group.roots) {
        if (!root.reshard) written_.insert(memory_.tensors.at(root.value).buffer);
      }
    }
    Moves moves;
    for (const ValueId reshard : phase.reshards) plan_move(reshard, moves);
    for (const ValueId value : phase.products) add_first(value, phase);
    const auto places = [&](const Root& root) { return destination(root); };
    direct_.compute(during, tasks_for(phase.groups, places, memory_));
    for (const RootGroup& group : phase.groups) {
      for (const Root& root : group.roots) {
        if (!root.reshard) memory_.stored[root.value] = {memory_.tensors.at(root.value)};
      }
    }
    for (size_t first = 0; first < after.size(); first += kMostWindows) {
      const auto batch = after.subspan(first, std::min<size_t>(kMostWindows, after.size() - first));
      const std::vector<ValueId> reshards = mapped(batch, &Window::reshard);
      deliver(reshards, batch);
    }
    for (const std::vector<ValueId>& bundle : bundled(moves.whole, graph_)) exchange(bundle);
    for (const auto& [form, bundle] : moves.overlapping) {
      for (const auto& [chunk, route] : chunks_.at(bundle[0])) exchange(bundle, chunk);
    }
    for (const auto& [reshard, chunks] : moves.chunked) exchange_in_chunks(reshard, chunks, phase);
    for (const auto& [overwrite, chunks] : moves.in_place)
      exchange_in_place(overwrite, chunks, phase);
    deliver(moves.halos);
  }

  // The kernels of the phase pack only what goes at once, or in chunks that overlap them.
  void plan_move(ValueId reshard, Moves& moves) {
    const Node& target = graph_[reshard];
    if (fills_halo(target.layout)) moves.halos.push_back(reshard);
    Route& planned = routes_[reshard];
    if (direct_.takes(reshard)) {
      memory_.stored[reshard] = (planned = direct_.route(reshard)).arrived;
      return;
    }
    if (fills_halo(target.layout)) memory_.tensor_for(reshard);
    mailbags_.try_emplace(reshard, memory_.program.buffers, target.type);
    const ReshardEnds ends = {
        view_of(target.operands[0]), view_of(reshard), is_read(reshard),
        overwrites_.contains(reshard) ? std::optional(overwrites_.at(reshard)) : std::nullopt};
    const Chunk cut = first_chunk(reshard, ends, graph_, machine_);
    if (ends.overwrite) {
      moves.in_place.emplace_back(*ends.overwrite, cut.count);
    } else if (cut.count == 1) {
      moves.whole.push_back(reshard);
      planned = route(reshard, cut);
    } else if (!cut.dim) {
      moves.chunked[reshard] = cut.count;
    } else {
      const std::string form = formatted(
          "{} {} {} {} {}", ownership_of(graph_[target.operands[0]].layout).to_string(),
          ownership_of(target.layout).to_string(), bracketed(target.shape), *cut.dim, cut.count);
      moves.overlapping[form].push_back(reshard);
      route_overlapping(reshard, cut);
    }
  }

  // As it arrives. A halo goes to its tensor first.
  bool is_read(ValueId reshard) const {
    return uses_[reshard] > 0 && !fills_halo(graph_[reshard].layout);
  }

  void add_first(ValueId value, const Phase& phase) {
    const Node& node = graph_[value];
    switch (node.op->kind) {
      case OpKind::Matmul: return add_product(value, memory_);
      case OpKind::Transform:
        return add_transform(value, live_uses_[node.operands[0]] == 1, memory_);
      case OpKind::Custom: return add_custom_call(value, memory_);
      case OpKind::Attention: return add_attention(value, phase.products, machine_.gpu, memory_);
      default: return add_update(value, memory_);
    }
  }

  std::optional<TensorView> view_of(ValueId id) const {
    return meshfuse::view_of(id, graph_,
                             [&](ValueId value) { return memory_.tensors.contains(value); });
  }

  RouteEnd end_at(ValueId value) const {
    RouteEnd end = {graph_[value].layout, frame_.extents(value), std::nullopt};
    if (const std::optional<TensorView> view = view_of(value))
      end.tensor = view->within(memory_.tensors.at(view->tensor));
    return end;
  }

  Route route(ValueId reshard, Chunk chunk) {
    RouteEnd from = end_at(graph_[reshard].operands[0]);
    from.is_written = from.tensor && written_.contains(from.tensor->buffer);
    RouteEnd to = end_at(reshard);
    to.is_read = is_read(reshard);
    return plan_route(from, to, values_of(graph_[reshard].shape), rank_, chunk,
                      mailbags_.at(reshard));
  }

  void route_overlapping(ValueId reshard, Chunk chunk) {
    Route& all = routes_[reshard];
    for (; chunk.index < chunk.count; ++chunk.index) {
      const Route& part = chunks_[reshard].emplace_back(chunk, route(reshard, chunk)).second;
      append(all.packed, part.packed);
      if (!part.undelivered || !part.undelivered->empty()) append(all.arrived, part.arrived);
      if (!part.undelivered) continue;
      if (!all.undelivered) all.undelivered.emplace();
      append(*all.undelivered, *part.undelivered);
    }
  }

  Storage destination(const Root& root) const {
    if (root.reshard) return routes_.at(*root.reshard).packed;
    const auto route = routes_.find(root.value);
    if (route != routes_.end() && route->second.undelivered) return *route->second.undelivered;
    return {memory_.tensors.at(root.value)};
  }

  // The bundle's rounds go side by side.
  void exchange(const std::vector<ValueId>& bundle, std::optional<Chunk> chunk = std::nullopt) {
    std::vector<std::pair<LocalExchange, std::vector<LocalCombination>>> steps(1);
    for (const ValueId reshard : bundle) {
      const Route& route = chunk ? chunks_.at(reshard)[chunk->index].second : routes_.at(reshard);
      const DType type = graph_[reshard].type;
      memory_.stored[reshard] = routes_.at(reshard).arrived;
      if (route.collective && is_left_to_transport(reshard, *route.collective, graph_, machine_)) {
        steps[0].first.parts.push_back(
            {reshard, all_messages_of(*route.collective, type, rank_), route.collective});
        continue;
      }
      std::vector<Round> rounds = {{route.messages}};
      if (route.collective)
        rounds = expand(*route.collective, type, rank_, mailbags_.at(reshard).addends);
      steps.resize(std::max(steps.size(), rounds.size()));
      for (size_t i = 0; i < rounds.size(); ++i) {
        // The first chunk marks where all begin, and what they are of.
        if (!rounds[i].messages.empty() || (i == 0 && chunk && chunk->index == 0))
          steps[i].first.parts.push_back({reshard, rounds[i].messages});
        if (rounds[i].combination) steps[i].second.push_back({reshard, *rounds[i].combination});
      }
    }
    bool has_begun = false;
    for (auto& [step, combinations] : steps) {
      if (step.parts.empty()) continue;
      step.chunk = chunk;
      step.continues = std::exchange(has_begun, true);
      memory_.program.steps.emplace_back(std::move(step));
      memory_.program.steps.append_range(combinations);
    }
  }

  // For a reshard that the phase's own kernels have not packed.
  void pack_and_exchange(ValueId reshard, Route route, const Phase& phase) {
    const auto places = [&](const Root& root) {
      return root.reshard == reshard ? route.packed : Storage();
    };
    memory_.compute(tasks_for(phase.groups, places, memory_));
    routes_[reshard] = std::move(route);
    exchange({reshard});
  }

  // Copies what has arrived to its tensor, from which later steps then read it.
  void deliver(const std::vector<ValueId>& reshards, std::span<const Window> windows = {}) {
    std::vector<Task> copies;
    for (const ValueId reshard : reshards) {
      const Storage whole = {memory_.tensor_for(reshard)};
      add_copies(reshard, routes_.at(reshard).undelivered.value_or(whole), memory_, copies);
    }
    direct_.compute(windows, std::move(copies));
    for (const ValueId reshard : reshards) {
      routes_[reshard].undelivered.emplace();
      memory_.stored[reshard] = {memory_.tensors.at(reshard)};
    }
  }

  void exchange_in_chunks(ValueId reshard, int64_t chunks, const Phase& phase) {
    memory_.tensor_for(reshard);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      mailbags_.at(reshard).clear();
      pack_and_exchange(reshard, route(reshard, {chunk, chunks}), phase);
      deliver({reshard});
    }
  }

  void exchange_in_place(const Overwrite& overwrite, int64_t chunks, const Phase& phase) {
    const ValueId reshard = overwrite.reshard;
    const CommonMemory common = overwrite.memory(frame_, memory_.tensors.at(reshard));
    MF_USER_CHECK(chunks == 1 || memory_.is_as_declared(overwrite.input),
                  "{}: to move it in place under a scratch limit, store {} as its layout says",
                  graph_[reshard].located(graph_.label(reshard)), graph_.label(overwrite.input));
    const InPlaceRoute whole = plan_in_place(end_at(graph_[reshard].operands[0]), end_at(reshard),
                                             values_of(graph_[reshard].shape), rank_, common,
                                             chunks, mailbags_.at(reshard));
    for (const Route& departure : whole.departures) pack_and_exchange(reshard, departure, phase);
    for (const Route& arrival : whole.arrivals) {
      const LocalExchange copies = {{{reshard, arrival.messages}}, /*continues=*/true};
      if (!arrival.messages.empty()) memory_.program.steps.emplace_back(copies);
      memory_.stored[reshard] = (routes_[reshard] = arrival).arrived;
      deliver({reshard});
    }
    deliver({reshard});
  }

  const Frame& frame_;
  const Graph& graph_;
  const Machine& machine_;
  int rank_;
  LocalMemory memory_;
  const Meetings& meetings_;
  DirectRouter direct_;
  // The second counts outputs too.
  std::vector<int> uses_, live_uses_;
  std::map<ValueId, Overwrite> overwrites_ = overwrites_in(graph_);
  // The tensors that the present phase's kernels write.
  std::set<BufferId> written_;
  std::map<ValueId, Route> routes_;
  std::map<ValueId, std::vector<std::pair<Chunk, Route>>> chunks_;
  std::map<ValueId, Mailbags> mailbags_;
};

}  // namespace

LocalProgram localize(const Frame& frame, const Segments& segments, const Meetings& meetings,
                      const Machine& machine, int rank, const std::vector<View>& views) {
  LocalProgram program = Localizer(frame, meetings, machine, rank, views).run(segments);
  overlap_exchanges(program, frame, rank);
  return program;
}

}  // namespace meshfuse
