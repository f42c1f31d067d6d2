#include "sharding/localize.h"

#include <algorithm>
#include <utility>

#include "access/addresses.h"
#include "ir/layout.h"
#include "ir/ops/reduce.h"
#include "ir/sizes.h"
#include "schedule/segments.h"

namespace meshfuse {
namespace {

class Localizer {
 public:
  Localizer(const Frame& frame, const Segments& segments, int rank)
      : frame_(frame),
        graph_(frame.graph()),
        segments_(segments),
        rank_(rank),
        used_(graph_.size()) {
    for (const Node& node : graph_.nodes) {
      for (const ValueId operand : node.operands) used_[operand] = true;
    }
  }

  LocalProgram run(const std::vector<View>& views) {
    auto view = views.begin();
    for (const ValueId input : graph_.inputs) stored_[input] = {add_view(input, *view++)};
    for (const Output& output : graph_.outputs) add_view(output.value, *view++);
    for (const auto& cut : segments_.cuts) {
      if (!tensors_.contains(cut.first)) tensors_.emplace(cut.first, add_scratch(cut.first));
    }
    for (const Phase& phase : segments_.phases) {
      for (const ValueId reshard : phase.reshards) routes_.emplace(reshard, route(reshard));
      std::vector<Task> tasks;
      for (const RootGroup& group : phase.groups) add_tasks(group, tasks);
      unpack_for(tasks);
      compute(std::move(tasks));
      for (const RootGroup& group : phase.groups) {
        for (const Root& root : group.roots) {
          if (!root.reshard) stored_[root.value] = {tensors_.at(root.value)};
        }
      }
      for (const ValueId reshard : phase.reshards) exchange(reshard);
    }
    return std::move(program_);
  }

 private:
  const Extents& extents(ValueId id) const { return frame_.extents(id); }

  Piece add_view(ValueId id, const View& view) {
    // A stride is compiled in if it is the one that the program's literals imply.
    std::vector<Int> strides = allocation_of(graph_[id].layout, extents(id)).strides;
    for (size_t d = 0; d < strides.size(); ++d) {
      if (strides[d].value != view.strides[d]) strides[d] = {view.strides[d], view.strides[d] != 1};
    }
    return tensors_.emplace(id, add_buffer(id, {view.misalignment, true}, strides)).first->second;
  }

  Piece add_scratch(ValueId id) {
    Layout dense = ownership_of(graph_[id].layout);
    dense.order = graph_[id].layout.order;
    return add_buffer(id, 0, allocation_of(dense, extents(id)).strides);
  }

  Piece add_buffer(ValueId id, Int base, const std::vector<Int>& strides) {
    Piece piece =
        whole_piece(static_cast<BufferId>(program_.buffers.size()), base, extents(id), strides);
    const auto [lowest, highest] = piece.reach();
    program_.buffers.push_back(
        {graph_[id].type, lowest, frame_.elements(id) == 0 ? lowest : highest + 1});
    return piece;
  }

  // The value as a tensor, if it is one or only rearranges the dimensions of one. All ranks agree
  // on whether there is an answer.
  std::optional<Piece> as_tensor(ValueId id) const {
    std::vector<int> dims = sequence(graph_[id].shape.size());
    for (; !tensors_.contains(id); id = graph_[id].operands[0]) {
      const Node& node = graph_[id];
      if (node.op->kind != OpKind::Move) return std::nullopt;
      const Factors factors = node.op->factors(node, graph_, 0);
      if (factors.size() != dims.size() ||
          std::count(factors.begin(), factors.end(), std::nullopt) > 0)
        return std::nullopt;
      for (int& dim : dims)
        dim = static_cast<int>(std::find(factors.begin(), factors.end(), dim) - factors.begin());
    }
    Piece piece = tensors_.at(id);
    for (size_t d = 0; d < dims.size(); ++d) piece.dims[d] = tensors_.at(id).dims[dims[d]];
    return piece;
  }

  Route route(ValueId reshard) {
    const ValueId source = graph_[reshard].operands[0];
    // A result that nothing else reads need not be whole anywhere but in its own tensor.
    const bool in_place = tensors_.contains(reshard) && !used_[reshard];
    return plan_route(
        {graph_[source].layout, extents(source), as_tensor(source)},
        {graph_[reshard].layout, extents(reshard), in_place ? as_tensor(reshard) : std::nullopt},
        values_of(graph_[reshard].shape), graph_[reshard].type, rank_, program_.buffers);
  }

  Storage destination(const Root& root) const {
    if (root.reshard) return routes_.at(*root.reshard).packed;
    const auto route = routes_.find(root.value);
    if (route != routes_.end() && route->second.undelivered) return *route->second.undelivered;
    return {tensors_.at(root.value)};
  }

  Task task_over(const RootGroup& group, std::vector<Task::Result> results) const {
    Extents sizes;
    for (const auto& [value, dim] : group.axes) sizes.push_back(extents(value)[dim]);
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

  Task task_for(ValueId value, Storage storage) const {
    return {extents(value), {{value, sequence(extents(value).size()), std::move(storage)}}};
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
      Task::Result result = {root.value, root.axes, destination(root)};
      if (elements_in(result.storage) == 0 || frame_.elements(root.value) == 0) continue;
      if (is_void) {
        tasks.push_back(task_for(root.value, std::move(result.storage)));
      } else if (sums_segments(graph_[root.value])) {
        add_step({task_for(root.value, result.storage)});
        deal_slots(tasks.emplace_back(task_over(group, {std::move(result)})), graph_);
      } else if (elements_in(result.storage) == frame_.elements(root.value)) {
        together.push_back(std::move(result));
      } else {
        tasks.push_back(task_over(group, {std::move(result)}));
      }
    }
    if (!together.empty()) tasks.push_back(task_over(group, std::move(together)));
  }

  // A result that its task cannot write in pieces goes through a whole tensor.
  void compute(std::vector<Task> tasks) {
    std::vector<Task> copies;
    Stored written;
    for (Task& task : tasks) {
      for (Task::Result& result : task.results) {
        if (keeps_rows_whole(task, result.storage, result.axes)) continue;
        const Storage whole = {add_scratch(result.value)};
        copies.push_back(task_for(result.value, std::exchange(result.storage, whole)));
        written[result.value] = whole;
      }
    }
    add_step(std::move(tasks));
    if (!copies.empty())
      program_.steps.emplace_back(LocalCompute{std::move(copies), std::move(written)});
  }

  void exchange(ValueId reshard) {
    const Route& route = routes_.at(reshard);
    if (!route.messages.empty())
      program_.steps.emplace_back(LocalExchange{reshard, route.messages});
    if (route.combination)
      program_.steps.emplace_back(LocalCombination{reshard, *route.combination});
    if (!route.results.empty()) program_.steps.emplace_back(LocalExchange{reshard, route.results});
    stored_[reshard] = route.arrived;
  }

  // Copies messages into whole tensors for the tasks that cannot read them where they arrived.
  void unpack_for(const std::vector<Task>& tasks) {
    const auto in_pieces = [](const auto& entry) {
      return !entry.second.empty() && !is_one_box(entry.second);
    };
    if (std::none_of(stored_.begin(), stored_.end(), in_pieces)) return;
    std::set<ValueId> values;
    for (const Task& task : tasks) values.merge(needing_whole_tensors(frame_, task, stored_));
    std::vector<Task> copies;
    for (const ValueId value : values) copies.push_back(task_for(value, {add_scratch(value)}));
    add_step(copies);
    for (const Task& copy : copies) stored_[copy.results[0].value] = copy.results[0].storage;
  }

  void add_step(std::vector<Task> tasks) {
    if (!tasks.empty()) program_.steps.emplace_back(LocalCompute{std::move(tasks), stored_});
  }

  const Frame& frame_;
  const Graph& graph_;
  const Segments& segments_;
  int rank_;
  std::vector<bool> used_;
  // Inputs, outputs and cuts, whether or not they are written yet.
  std::map<ValueId, Piece> tensors_;
  // What earlier steps have written.
  Stored stored_;
  std::map<ValueId, Route> routes_;
  LocalProgram program_;
};

}  // namespace

LocalProgram localize(const Frame& frame, const Segments& segments, int rank,
                      const std::vector<View>& views) {
  return Localizer(frame, segments, rank).run(views);
}

}  // namespace meshfuse
