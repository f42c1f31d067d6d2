#include "sharding/localize.h"

#include <algorithm>

#include "access/addresses.h"
#include "ir/layout.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"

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
      for (const std::vector<Root>& roots : phase.groups) add_tasks(roots, tasks);
      unpack_for(tasks);
      add_step(std::move(tasks));
      for (const std::vector<Root>& roots : phase.groups) {
        for (const Root& root : roots) {
          if (!root.reshard) stored_[root.value] = {tensors_.at(root.value)};
        }
      }
      for (const ValueId reshard : phase.reshards) {
        const Route& route = routes_.at(reshard);
        if (!route.sends.empty() || !route.receives.empty()) {
          program_.steps.emplace_back(LocalExchange{reshard, route.sends, route.receives});
        }
        stored_[reshard] = route.arrived;
      }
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
      if (node.op->kind != OpKind::Move || node.op->name == "broadcast_to") return std::nullopt;
      const Factors factors = node.op->factors(node, graph_, 0);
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

  // A root that covers only part of the iteration space is a task of its own.
  void add_tasks(const std::vector<Root>& roots, std::vector<Task>& tasks) const {
    const ValueId first = roots[0].value;
    if (frame_.elements(first) == 0) return;
    Task together = {extents(first), {}};
    for (const Root& root : roots) {
      Task::Result result = {root.value, root.axes, destination(root)};
      if (elements_in(result.storage) == frame_.elements(first)) {
        together.results.push_back(std::move(result));
      } else if (!result.storage.empty()) {
        tasks.push_back({extents(first), {std::move(result)}});
      }
    }
    if (!together.results.empty()) tasks.push_back(std::move(together));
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
    for (const ValueId value : values)
      copies.push_back(
          {extents(value), {{value, sequence(extents(value).size()), {add_scratch(value)}}}});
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
