#include "segment/root_trace.h"

#include <algorithm>

#include "access/matrices.h"
#include "access/row_shape.h"
#include "ir/layout.h"
#include "ir/ops/reduce.h"

namespace meshfuse {
namespace {

// Past this, computing a value again for each index costs more than storing it.
constexpr int64_t kMostIndices = 8;
// Rearrangements that do not cancel double the work of an index at each step.
constexpr int64_t kLongestIndex = 200;

}  // namespace

bool comes_first(const Node& node) {
  return is_library_call(node) || node.op->kind == OpKind::Update;
}

bool needs_axis(const Node& node, int dim) {
  return !node.shape[dim].is(1) || !same_indices(node.layout, dim, Layout(), 0, 1);
}

bool is_written_as_read(const Root& root, const Node& operand, const std::vector<int>& axes,
                        const Graph& graph) {
  const auto spans = [&](int axis) { return axis == kNoAxis || contains(root.axes, axis); };
  if (!std::ranges::all_of(axes, spans)) return true;
  const std::optional<int> read = innermost_dim(operand);
  std::optional<int> written = innermost_dim(graph[root.value]);
  if (!read || !written) return true;
  if (!root.shaped_like) return axes[*read] == root.axes[*written];
  // A reshape keeps the order of row-major tensors.
  const auto last =
      std::find_if(root.axes.rbegin(), root.axes.rend(), [](int axis) { return axis != kNoAxis; });
  return graph[root.value].layout.order.empty() && axes[*read] == *last;
}

// One trace. It starts with the root's dimensions for axes, and the first reduction may add more.
class RootTracer::Attempt {
 public:
  Attempt(const RootTracer& tracer, ValueId root, std::optional<ValueId> shaped_like,
          std::map<ValueId, std::string> cuts)
      : tracer_(tracer), graph_(tracer.graph_), root_(root), trace_(tracer.whole_, pool_) {
    result_.cuts = std::move(cuts);
    std::vector<int> axes;
    const ValueId shaper = shaped_like.value_or(root);
    for (const int dim : sequence(graph_[shaper].shape.size()))
      axes.push_back(add_axis(shaper, dim));
    trace_.need_along(root, axes, variables_, shaped_like);
    result_.group.roots = {{root, std::nullopt, axes, shaped_like}};
    if (!is_in_parts(graph_[root])) return;
    part_ = axes[reduced_dims(graph_[root], graph_)[0]];
    if (part_ != kNoAxis) trace_.set_part(variables_[part_]);
    if (sums_segments(graph_[root])) add_id_axes(axes);
  }

  RootTrace run(const std::function<bool(ValueId)>& is_stored) {
    if (comes_first(graph_[root_])) {
      for (const ValueId operand : graph_[root_].operands) {
        is_library_call(graph_[root_]) ? read_by_library(operand, is_stored)
                                       : take_for_update(operand, is_stored);
      }
      return std::move(result_);
    }
    trace_.complete([&](ValueId id, const std::vector<Use>& uses) {
      const bool is_read = is_stored(id) || result_.cuts.contains(id) || !can_compute(id, uses);
      (is_read ? result_.reads : result_.computes).push_back(id);
      return is_read;
    });
    const bool reduces = !result_.group.reductions.roles.empty();
    for (const auto& [id, uses] : trace_.uses()) {
      if ((!graph_[id].layout.mesh && !reduces) || sums_segments(graph_[root_])) continue;
      for (const Use& use : uses) {
        if (const auto axes = spanning_axes(id, use)) result_.footprint.try_emplace(id, *axes);
      }
    }
    return std::move(result_);
  }

 private:
  // A library reads a view of a stored value where that lies.
  void read_by_library(ValueId operand, const std::function<bool(ValueId)>& is_stored) {
    ValueId base = operand;
    while (!is_stored(base) && is_view_op(graph_[base], graph_)) base = graph_[base].operands[0];
    if (!is_stored(base)) cut(base = operand, "a library reads it");
    result_.reads.push_back(base);
  }

  // An update computes its keys and new elements itself, unless that takes rows or the old ones.
  void take_for_update(ValueId operand, const std::function<bool(ValueId)>& is_stored) {
    if (!is_stored(operand)) {
      RootTrace own = tracer_.trace_as(operand, std::nullopt, is_stored);
      if (own.group.reductions.roles.empty() && !contains(own.reads, graph_[root_].operands[0])) {
        result_.reads.append_range(own.reads);
        result_.computes.append_range(own.computes);
        return result_.cuts.merge(own.cuts);
      }
      cut(operand, "an update reads it");
    }
    result_.reads.push_back(operand);
  }

  int add_axis(ValueId value, int dim) {
    if (!needs_axis(graph_[value], dim)) return kNoAxis;
    result_.group.axes.emplace_back(value, dim);
    variables_.push_back(variables_over({interval(0, graph_[value].shape[dim].value())}, pool_)[0]);
    return static_cast<int>(variables_.size()) - 1;
  }

  void add_id_axes(const std::vector<int>& own) {
    const Node& node = graph_[root_];
    Reductions& reductions = result_.group.reductions;
    reductions.roles.assign(variables_.size(), Role::Across);
    if (part_ != kNoAxis) reductions.roles[part_] = Role::Part;
    std::vector<int> axes;
    for (const std::optional<int>& dim : node.op->factors(node, graph_, 0))
      axes.push_back(dim ? own[*dim] : add_axis(node.operands[0], static_cast<int>(axes.size())));
    reductions.roles.resize(variables_.size(), Role::Along);
    reductions.operand_axes[root_] = axes;
    reductions.needs_whole_tensors = true;
    trace_.reduce_at(root_, trace_.index_of(axes, variables_));
  }

  // Whether every rank holds as much of the dimension as of the axis.
  bool fits(const Node& node, int dim, int axis) const {
    const auto [value, own] = result_.group.axes[axis];
    return node.shape[dim] == graph_[value].shape[own] &&
           same_indices(node.layout, dim, graph_[value].layout, own, node.shape[dim].value());
  }

  std::optional<std::vector<int>> spanning_axes(ValueId id, const Use& use) const {
    std::vector<int> axes;
    size_t count = part_ == kNoAxis ? 0 : 1;
    for (const std::optional<int>& axis : plain_axes(use.index, variables_)) {
      const int dim = static_cast<int>(axes.size());
      if (!needs_axis(graph_[id], dim)) {
        axes.push_back(kNoAxis);
        continue;
      }
      if (!axis || axis == part_ || contains(axes, *axis) || !fits(graph_[id], dim, *axis))
        return std::nullopt;
      axes.push_back(*axis);
      ++count;
    }
    return count == variables_.size() && count > 0 ? std::optional(axes) : std::nullopt;
  }

  bool cut(ValueId id, std::string reason) {
    MF_ASSERT(id != root_);
    result_.cuts.emplace(id, std::move(reason));
    return false;
  }

  bool can_compute(ValueId id, const std::vector<Use>& uses) {
    const Node& node = graph_[id];
    if (std::ssize(uses) > kMostIndices && !tracer_.is_view_[id])
      return cut(id, formatted("it is needed at {} indices", uses.size()));
    for (const Expr& entry : uses[0].index) {
      if (entry.size() > kLongestIndex && !node.operands.empty())
        return cut(id, "its index has grown too long");
    }
    if (node.op->kind == OpKind::OwnPart) own_parts_.insert(node.operands[0]);
    if (sums_segments(node) && id != root_) return cut(id, "its slots are added to in memory");
    if (node.op->kind == OpKind::ReduceParts && id != root_ && !own_parts_.contains(id))
      return cut(id, "several blocks or ranks each reduce a part of its rows");
    if (reduces(node) && tracer_.follows_schedule_[id] && row_shape(node, graph_).length == 1 &&
        !result_.group.reductions.roles.empty() && !is_in_parts(node))
      return cut(id, "its operand is scheduled by hand, and another reduction follows");
    if (!reduces(node) || is_taken_by_terms(id, uses)) return true;
    const char* const obstacle = reduce_in_kernel(id, uses);
    if (obstacle == nullptr) return true;
    const ValueId last = tracer_.epilogue_[id];
    if (last == id || last >= root_ || node.op->kind == OpKind::ReduceParts)
      return cut(id, obstacle);
    cut(last, obstacle);
    return false;
  }

  // A few terms that lie apart cost a load each, unless many results repeat them.
  bool is_taken_by_terms(ValueId id, const std::vector<Use>& uses) const {
    if (graph_[id].op->kind == OpKind::ReduceParts) return false;
    const RowShape shape = row_shape(graph_[id], graph_);
    if (shape.length == 0 || shape.rows == 0) return true;
    if (tracer_.follows_schedule_[id]) return shape.length == 1;
    const int64_t most_terms = tracer_.is_view_[graph_[id].operands[0]] ? kMostTerms : kMostIndices;
    const auto is_repeated = [&](Expr variable) {
      return std::ranges::none_of(uses[0].index,
                                  [&](Expr entry) { return entry.depends_on(variable); });
    };
    return shape.length == 1 || (shape.length <= most_terms && !shape.runs_along_rows() &&
                                 std::ranges::none_of(variables_, is_repeated));
  }

  std::vector<int> axes_in(Expr expr) const {
    return filtered(sequence(variables_.size()),
                    [&](int axis) { return expr.depends_on(variables_[axis]); });
  }

  // A user that runs along the rows anyway can reduce those that it slices, turns or looks up, if
  // that repeats little.
  bool can_pick_rows(ValueId id, const std::vector<Use>& uses,
                     const std::vector<int>& across) const {
    const auto is_across = [&](int axis) { return contains(across, axis); };
    const auto holds_for_rows = [&](Expr condition) {
      return std::ranges::all_of(axes_in(condition), is_across);
    };
    const auto is_linear = [](Expr entry) { return entry.size() <= 1; };
    int64_t rows = 1;
    for (const int axis : std::set(across.begin(), across.end())) {
      const auto [value, dim] = result_.group.axes[axis];
      rows *= largest_share(graph_[value])[dim];
    }
    return graph_[id].op->kind == OpKind::Reduce && !tracer_.follows_schedule_[root_] &&
           (rows <= row_shape(graph_[id], graph_).rows ||
            std::ranges::all_of(uses[0].index, is_linear)) &&
           !std::ranges::all_of(sequence(variables_.size()), is_across) &&
           std::ranges::all_of(uses, [&](const Use& use) {
             return std::ranges::all_of(use.conditions, holds_for_rows);
           });
  }

  // Makes the space's axes the rows of a reduction, or says what stands in the way.
  const char* reduce_in_kernel(ValueId id, const std::vector<Use>& uses) {
    const Node& node = graph_[id];
    const Node& operand = graph_[node.operands[0]];
    const std::vector<int> dims = reduced_dims(node, graph_);
    const Factors factors = node.op->factors(node, graph_, 0);
    const char* const other_rows = "it is a reduction whose rows are not those of its user";
    std::vector<int> axes(operand.shape.size(), kNoAxis);
    std::vector<int> across;
    bool picks_rows = false;
    for (const int dim : sequence(axes.size())) {
      if (contains(dims, dim) || !needs_axis(operand, dim)) continue;
      const Expr row = uses[0].index[*factors[dim]];
      const std::vector<int> own = axes_in(row);
      const auto agrees = [&](const Use& use) { return use.index[*factors[dim]] == row; };
      if (contains(own, part_) || !std::ranges::all_of(uses, agrees)) return other_rows;
      picks_rows = picks_rows || own.empty() || row != variables_[own[0]] ||
                   contains(across, own[0]) || !fits(operand, dim, own[0]);
      across.append_range(own);
      if (!own.empty()) axes[dim] = own.back();
    }
    if (picks_rows && !can_pick_rows(id, uses, across)) return other_rows;
    if (is_in_parts(graph_[root_]) && node.op->kind == OpKind::Reduce)
      return "it reduces whole rows, and its user works on parts";

    std::vector<Role> roles = mapped(sequence(variables_.size()), [&](int axis) {
      return axis == part_ ? Role::Part : contains(across, axis) ? Role::Across : Role::Along;
    });
    Reductions& reductions = result_.group.reductions;
    if (!reductions.roles.empty() && reductions.roles != roles)
      return "it reduces other dimensions than the next reduction does";
    const bool grows = reductions.roles.empty() && !std::ranges::count(roles, Role::Along);
    if (grows) {
      for (const int dim : dims) axes[dim] = add_axis(node.operands[0], dim);
      roles.resize(variables_.size(), Role::Along);
    } else if (const char* const obstacle = match_rows(operand, dims, roles, axes)) {
      return obstacle;
    }
    result_.picks_rows = result_.picks_rows || picks_rows;
    reductions.roles = roles;
    reductions.operand_axes[id] = axes;
    trace_.reduce_at(id, trace_.index_of(axes, variables_));
    return nullptr;
  }

  // Gives each reduced dimension one of the axes that run along rows.
  const char* match_rows(const Node& operand, const std::vector<int>& dims,
                         const std::vector<Role>& roles, std::vector<int>& axes) const {
    const char* const unlike = "it is a reduction whose rows are not as long as those of its user";
    std::vector<int> free =
        filtered(sequence(roles.size()), [&](int axis) { return roles[axis] == Role::Along; });
    for (const int dim : dims) {
      if (!needs_axis(operand, dim)) continue;
      const auto match =
          std::ranges::find_if(free, [&](int axis) { return fits(operand, dim, axis); });
      if (match == free.end()) return unlike;
      axes[dim] = *match;
      free.erase(match);
    }
    if (!free.empty()) return unlike;
    if (!is_written_as_read(result_.group.roots[0], operand, axes, graph_))
      return "it is a reduction whose user is stored in another order";
    return nullptr;
  }

  const RootTracer& tracer_;
  const Graph& graph_;
  ValueId root_;
  ExprPool pool_;
  Trace trace_;
  Index variables_;
  int part_ = kNoAxis;
  std::set<ValueId> own_parts_;
  RootTrace result_;
};

ValueId RootTracer::find_value_before_reshape(ValueId id) const {
  const Node& node = graph_[id];
  for (const ValueId operand : node.operands) {
    const Node& earlier = graph_[operand];
    if (earlier.layout.mesh.has_value() != node.layout.mesh.has_value()) continue;
    if (node.op->kind == OpKind::Reshape)
      return earlier.op->kind == OpKind::Reshape ? before_reshape_[operand] : operand;
    if (node.op->factors == broadcast_factors && node.op->kind != OpKind::Reshard &&
        earlier.shape == node.shape && before_reshape_[operand] != operand)
      return before_reshape_[operand];
  }
  return id;
}

RootTracer::RootTracer(const Graph& graph)
    : graph_(graph), whole_(graph, std::nullopt), epilogue_(sequence(graph.size())) {
  using enum OpKind;
  const std::vector<std::set<ValueId>> users = graph.users();
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const OpKind kind = node.op->kind;
    is_view_.push_back(node.operands.empty() || node.weak || node.cut || kind == Reshard ||
                       comes_first(node) ||
                       ((kind == Cast || is_view_op(node, graph)) && is_view_[node.operands[0]]));
    before_reshape_.push_back(find_value_before_reshape(id));
    bool scheduled = schedules_kernel(node.schedule);
    for (const ValueId operand : node.operands)
      scheduled = scheduled || (follows_schedule_[operand] && !graph[operand].cut);
    follows_schedule_.push_back(scheduled && kind != Reshard && !comes_first(node));
  }
  for (ValueId id = graph.size(); id-- > 0;) {
    if (users[id].size() != 1) continue;
    const Node& user = graph[*users[id].begin()];
    const auto is_small = [&](ValueId other) { return other == id || graph[other].shape.empty(); };
    if ((user.op->kind == Elementwise || user.op->kind == Cast) &&
        std::ranges::all_of(user.operands, is_small))
      epilogue_[id] = epilogue_[*users[id].begin()];
  }
}

// A cut after a reduction's epilogue is at a value that the trace has passed, so it starts again.
RootTrace RootTracer::trace_as(ValueId root, std::optional<ValueId> shaped_like,
                               const std::function<bool(ValueId)>& is_stored) const {
  for (std::map<ValueId, std::string> cuts;;) {
    RootTrace traced = Attempt(*this, root, shaped_like, cuts).run(is_stored);
    if (std::ranges::none_of(traced.computes,
                             [&](ValueId id) { return traced.cuts.contains(id); })) {
      std::erase_if(traced.cuts,
                    [&](const auto& cut) { return !contains(traced.reads, cut.first); });
      return traced;
    }
    cuts = std::move(traced.cuts);
  }
}

// Rows that a reshape hides from the root are plain in the shape before it.
RootTrace RootTracer::trace(ValueId root, const std::function<bool(ValueId)>& is_stored) const {
  RootTrace own = trace_as(root, std::nullopt, is_stored);
  const ValueId before = before_reshape_[root];
  if (own.cuts.empty() || before == root || !contains(own.computes, before)) return own;
  RootTrace other = trace_as(root, before, is_stored);
  return other.cuts.size() < own.cuts.size() && !other.group.reductions.roles.empty() ? other : own;
}

}  // namespace meshfuse
