#include "sharding/localize.h"

#include <algorithm>
#include <utility>

#include "ir/ops/reduce.h"
#include "ir/sizes.h"
#include "schedule/segments.h"
#include "sharding/attention_calls.h"
#include "sharding/chunks.h"
#include "sharding/exchanges.h"
#include "sharding/memory.h"
#include "sharding/peer/direct_router.h"
#include "sharding/products.h"
#include "sharding/updates.h"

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
        uses_(graph_.size()) {
    for (const Node& node : graph_.nodes) {
      for (const ValueId operand : node.operands) ++uses_[operand];
    }
  }

  LocalProgram run(const Segments& segments) {
    for (auto cut = segments.cuts.rbegin(); cut != segments.cuts.rend(); ++cut) {
      const Piece& tensor = memory_.tensor_for(cut->first);
      // What only an update uses is written where that will be.
      const Node& node = graph_[cut->first];
      if (node.op->kind == OpKind::Update && uses_[node.operands[0]] == 1 &&
          segments.cuts.contains(node.operands[0]) && !meetings_.cuts.contains(cut->first))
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
  void add_phase(const Phase& phase, std::span<const Window> during,
                 std::span<const Window> after) {
    written_.clear();
    for (const RootGroup& group : phase.groups) {
      for (const Root& root : group.roots) {
        if (!root.reshard) written_.insert(memory_.tensors.at(root.value).buffer);
      }
    }
    std::vector<ValueId> whole;
    std::map<ValueId, int64_t> chunked;
    for (const ValueId reshard : phase.reshards) {
      if (direct_.takes(reshard)) {
        memory_.stored[reshard] = (routes_[reshard] = direct_.route(reshard)).arrived;
        continue;
      }
      mailbags_.try_emplace(reshard, memory_.program.buffers, graph_[reshard].type);
      const int64_t chunks = chunks_of(
          reshard, {view_of(graph_[reshard].operands[0]), view_of(reshard), uses_[reshard] > 0},
          graph_, machine_);
      routes_[reshard] = chunks == 1 ? route(reshard, {}) : Route();
      if (chunks == 1) whole.push_back(reshard);
      if (chunks > 1) chunked[reshard] = chunks;
    }
    for (const ValueId value : phase.products) add_first(value, phase);
    std::vector<Task> tasks;
    for (const RootGroup& group : phase.groups) add_tasks(group, tasks);
    direct_.compute(during, std::move(tasks));
    for (const RootGroup& group : phase.groups) {
      for (const Root& root : group.roots) {
        if (!root.reshard) memory_.stored[root.value] = {memory_.tensors.at(root.value)};
      }
    }
    direct_.copy_from(after);
    for (const Window& window : after) routes_.at(window.reshard).undelivered.emplace();
    for (const std::vector<ValueId>& bundle : bundled(whole, graph_)) exchange(bundle);
    for (const auto& [reshard, chunks] : chunked) exchange_in_chunks(reshard, chunks, phase);
  }

  void add_first(ValueId value, const Phase& phase) {
    const OpKind kind = graph_[value].op->kind;
    if (kind != OpKind::Attention)
      return (kind == OpKind::Matmul ? add_product : add_update)(value, memory_);
    std::vector<ValueId> together = phase.products;
    std::erase_if(together,
                  [&](ValueId other) { return !come_of_one_call(graph_[value], graph_[other]); });
    if (together[0] == value) add_attention(together, machine_.gpu, memory_);
  }

  std::optional<TensorView> view_of(ValueId id) const {
    return meshfuse::view_of(id, graph_,
                             [&](ValueId value) { return memory_.tensors.contains(value); });
  }

  std::optional<Piece> as_tensor(ValueId id) const {
    const std::optional<TensorView> view = view_of(id);
    return view ? std::optional(view->within(memory_.tensors.at(view->tensor))) : std::nullopt;
  }

  Route route(ValueId reshard, Chunk chunk) {
    const ValueId source = graph_[reshard].operands[0];
    Mailbags& bags = mailbags_.at(reshard);
    RouteEnd from = {graph_[source].layout, frame_.extents(source), as_tensor(source)};
    from.is_written = from.tensor && chunk.count == 1 && written_.contains(from.tensor->buffer);
    return plan_route(from,
                      {graph_[reshard].layout, frame_.extents(reshard), as_tensor(reshard),
                       uses_[reshard] > 0 && chunk.count == 1},
                      values_of(graph_[reshard].shape), rank_, chunk, bags.outbox, bags.inbox);
  }

  Storage destination(const Root& root) const {
    if (root.reshard) return routes_.at(*root.reshard).packed;
    const auto route = routes_.find(root.value);
    if (route != routes_.end() && route->second.undelivered) return *route->second.undelivered;
    return {memory_.tensors.at(root.value)};
  }

  Task task_over(const RootGroup& group, std::vector<Task::Result> results) const {
    Extents sizes;
    for (const auto& [value, dim] : group.axes) sizes.push_back(frame_.extents(value)[dim]);
    // Without a result that is in parts, each part's blocks would do all the work again.
    for (size_t axis = 0; axis < group.reductions.roles.size(); ++axis) {
      const auto has_it = [&](const Task::Result& result) {
        return std::count(result.axes.begin(), result.axes.end(), axis) > 0;
      };
      if (group.reductions.roles[axis] == Role::Part &&
          std::none_of(results.begin(), results.end(), has_it))
        sizes[axis] = 1;
    }
    return {sizes, std::move(results), group.reductions};
  }

  // A root that covers only part of the iteration space is a task of its own. So is one with
  // nothing to reduce here. Slots are cleared in a step before the one that adds to them.
  void add_tasks(const RootGroup& group, std::vector<Task>& tasks) {
    const auto& reductions = group.reductions.operand_axes;
    const bool is_void = std::any_of(reductions.begin(), reductions.end(), [&](const auto& entry) {
      return frame_.elements(graph_[entry.first].operands[0]) == 0;
    });
    std::vector<Task::Result> together;
    for (const Root& root : group.roots) {
      Task::Result result = {root.value, root.axes, destination(root), root.shaped_like};
      if (elements_in(result.storage) == 0 || frame_.elements(root.value) == 0) continue;
      if (is_void) {
        tasks.push_back(memory_.task_for(root.value, std::move(result.storage)));
      } else if (sums_segments(graph_[root.value])) {
        memory_.compute({memory_.task_for(root.value, result.storage)});
        deal_slots(tasks.emplace_back(task_over(group, {std::move(result)})), graph_);
      } else if (elements_in(result.storage) == frame_.elements(root.value)) {
        together.push_back(std::move(result));
      } else {
        tasks.push_back(task_over(group, {std::move(result)}));
      }
    }
    if (!together.empty()) tasks.push_back(task_over(group, std::move(together)));
  }

  // The bundle's rounds go side by side.
  void exchange(const std::vector<ValueId>& bundle) {
    std::vector<std::pair<LocalExchange, std::vector<LocalCombination>>> steps(1);
    for (const ValueId reshard : bundle) {
      const Route& route = routes_.at(reshard);
      const DType type = graph_[reshard].type;
      memory_.stored[reshard] = route.arrived;
      if (route.collective && is_left_to_transport(reshard, *route.collective, graph_, machine_)) {
        steps[0].first.parts.push_back(
            {reshard, all_messages_of(*route.collective, type, rank_), route.collective});
        continue;
      }
      const std::vector<Round> rounds =
          route.collective ? expand(*route.collective, type, rank_, mailbags_.at(reshard).addends)
                           : std::vector<Round>{{route.messages}};
      steps.resize(std::max(steps.size(), rounds.size()));
      for (size_t i = 0; i < rounds.size(); ++i) {
        if (!rounds[i].messages.empty())
          steps[i].first.parts.push_back({reshard, rounds[i].messages});
        if (rounds[i].combination) steps[i].second.push_back({reshard, *rounds[i].combination});
      }
    }
    bool has_begun = false;
    for (auto& [step, combinations] : steps) {
      if (step.parts.empty()) continue;
      step.continues = std::exchange(has_begun, true);
      memory_.program.steps.emplace_back(std::move(step));
      memory_.program.steps.insert(memory_.program.steps.end(), combinations.begin(),
                                   combinations.end());
    }
  }

  void exchange_in_chunks(ValueId reshard, int64_t chunks, const Phase& phase) {
    const auto feeds_it = [&](const Root& root) { return root.reshard == reshard; };
    RootGroup packing =
        *std::find_if(phase.groups.begin(), phase.groups.end(), [&](const RootGroup& group) {
          return std::any_of(group.roots.begin(), group.roots.end(), feeds_it);
        });
    std::erase_if(packing.roots, std::not_fn(feeds_it));
    memory_.tensor_for(reshard);
    Mailbags& bags = mailbags_.at(reshard);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      bags.clear();
      const Route& current = routes_[reshard] = route(reshard, {chunk, chunks});
      std::vector<Task> tasks;
      add_tasks(packing, tasks);
      memory_.compute(std::move(tasks));
      exchange({reshard});
      if (!current.undelivered->empty())
        memory_.compute({memory_.task_for(reshard, *current.undelivered)});
    }
    routes_[reshard].undelivered.emplace();
    memory_.stored[reshard] = {memory_.tensors.at(reshard)};
  }

  const Frame& frame_;
  const Graph& graph_;
  const Machine& machine_;
  int rank_;
  LocalMemory memory_;
  const Meetings& meetings_;
  DirectRouter direct_;
  std::vector<int> uses_;
  // The tensors that the present phase's kernels write.
  std::set<BufferId> written_;
  std::map<ValueId, Route> routes_;
  std::map<ValueId, Mailbags> mailbags_;
};

}  // namespace

LocalProgram localize(const Frame& frame, const Segments& segments, const Meetings& meetings,
                      const Machine& machine, int rank, const std::vector<View>& views) {
  return Localizer(frame, meetings, machine, rank, views).run(segments);
}

}  // namespace meshfuse
