#include "schedule/manual.h"

#include <algorithm>

#include "access/row_shape.h"
#include "base/text.h"
#include "ir/ops/reduce.h"

namespace meshfuse {
namespace {

constexpr int64_t kMostUnrolledPoints = 1024;

using enum DomainStep::Kind;

// For each step that is a split, the ranks that share the side whose size it states. A rank holds
// only its part of that size. Found by undoing the steps from the last.
std::vector<int64_t> ranks_within_splits(const Node& node) {
  size_t count = node.shape.size();
  for (const DomainStep& step : node.schedule)
    count += step.kind == DomainStep::Kind::Split ? 1 : step.kind == Merge ? -1 : 0;
  std::vector<int64_t> ranks(count, 1);
  std::vector<int64_t> within(node.schedule.size(), 1);
  for (size_t i = within.size(); i-- > 0;) {
    const DomainStep& step = node.schedule[i];
    if (step.is_on_mesh()) {
      ranks[loop_position(step.axes[0], ranks.size())] =
          node.layout.mesh->axis_size(node.layout.mesh->axis(step.on));
    } else if (step.kind == DomainStep::Kind::Split) {
      const int outer = loop_position(step.axes[0], ranks.size() - 1);
      within[i] = ranks[step.side == Side::Outer ? outer : outer + 1];
      ranks[outer] *= ranks[outer + 1];
      ranks.erase(ranks.begin() + outer + 1);
    } else if (step.kind == Merge) {
      ranks.insert(ranks.begin() + loop_position(step.axes[1], ranks.size() + 1), 1);
    } else if (step.kind == Reorder) {
      const std::vector<int64_t> after = ranks;
      const std::vector<int> order = loop_positions(step.axes, ranks.size());
      for (size_t k = 0; k < order.size(); ++k) ranks[order[k]] = after[k];
    }
  }
  return within;
}

class HandScheduler {
 public:
  HandScheduler(const Body& body, const std::vector<int>& task_axes, const Node& node)
      : body_(body), loop_(body) {
    for (const int task_axis : task_axes) {
      std::vector<AxisId> parts;
      for (const int axis : sequence(body.axes.size())) {
        if (body.axes[axis].task_axis == task_axis) parts.push_back(axis);
      }
      const bool has_role = task_axis != kNoAxis && !body.task_roles.empty();
      axes_.push_back(
          {loop_.merge(parts, has_role ? body.task_roles[task_axis] : Role::Across), ""});
    }
    const std::vector<int64_t> ranks = ranks_within_splits(node);
    for (size_t i = 0; i < ranks.size(); ++i)
      in_context(node.schedule[i].to_string(), [&] { apply(node.schedule[i], ranks[i]); });
  }

  int64_t blocks_along_rows() const {
    int64_t blocks = 1;
    for (const Axis& axis : axes_) {
      if (axis.on.starts_with("BID") && loop_.role(axis.id) == Role::Along)
        blocks *= loop_.extent(axis.id).range().high;
    }
    return blocks;
  }

  void apply(const DomainStep& step, int64_t ranks) {
    if (step.kind == SetAllocation || step.is_on_mesh()) return;
    if (step.kind == Reorder) {
      axes_ = picked(axes_, loop_positions(step.axes, axes_.size()));
      return;
    }
    const auto axis = unbound(step.axes[0]);
    if (step.kind == Parallelize) {
      MF_USER_CHECK(step.on == "unroll" || !contains(axes_, step.on, &Axis::on),
                    "another axis is on {} already", step.on);
      axis->on = step.on;
    } else if (step.kind == Merge) {
      const auto inner = unbound(step.axes[1]);
      std::vector<AxisId> parts = {axis->id, inner->id};
      std::erase_if(parts, [&](AxisId part) { return loop_.extent(part).is(1); });
      MF_USER_CHECK(parts.size() < 2 || loop_.role(parts[0]) == loop_.role(parts[1]),
                    "one axis is reduced in this kernel and the other is not; cut() before the "
                    "reduction");
      axis->id = loop_.merge(parts);
      axes_.erase(inner);
    } else {
      const Expr size =
          body_.pool->constant({ceil_div(step.size.value(), ranks), step.size.is_run_time()});
      const LoopDomain::Parts parts = step.side == Side::Outer ? loop_.split_outer(axis->id, size)
                                                               : loop_.split(axis->id, size);
      axis->id = parts.outer;
      axes_.insert(axis + 1, {parts.inner, ""});
    }
  }

  Schedule finish(std::string reason) {
    const std::pair<const char*, Binding> nesting[] = {
        {"BIDz", Binding::Block},  {"BIDy", Binding::Block},    {"BIDx", Binding::Block},
        {"TIDz", Binding::Thread}, {"TIDy", Binding::Thread},   {"TIDx", Binding::Thread},
        {"", Binding::Serial},     {"unroll", Binding::Unroll}, {"vector", Binding::Vector}};
    std::vector<AxisId> parts;
    const Role reduced = body_.reduces(Role::Across) ? Role::Across : Role::Along;
    for (const auto& [name, binding] : nesting) {
      for (const Axis& axis : axes_) {
        if (axis.on != name || loop_.extent(axis.id).is(1)) continue;
        if (binding == Binding::Block && body_.has_rows && loop_.role(axis.id) == reduced) {
          parts.push_back(axis.id);
          continue;
        }
        // Within a block, sizes are compiled in: those of the largest piece.
        const bool fixed = binding != Binding::Block && binding != Binding::Serial;
        loop_.bind(fixed ? loop_.split(axis.id, loop_.extent(axis.id).range().high).inner : axis.id,
                   binding);
      }
    }
    if (body_.has_rows) bind_parts(loop_.merge(parts, reduced));
    const auto count = [&](Binding binding) { return loop_.count(binding).range().high; };
    MF_USER_CHECK(count(Binding::Thread) <= kMostThreads,
                  "it asks for {} threads in a block, and the most is {}", count(Binding::Thread),
                  kMostThreads);
    MF_USER_CHECK(count(Binding::Unroll) <= kMostUnrolledPoints / count(Binding::Vector),
                  "it unrolls {} times with vectors of {}, and the most in all is {}",
                  count(Binding::Unroll), count(Binding::Vector), kMostUnrolledPoints);
    return {"manual", {{loop_, body_.stores()}}, loop_.axis_count(),
            0,        std::move(reason),         /*exact_vectors=*/true};
  }

 private:
  struct Axis {
    AxisId id;
    std::string on;
  };

  // Each block along a reduced axis gives a part. A rank with a small share has idle ones.
  void bind_parts(AxisId blocks) {
    const Expr parts = body_.parts();
    MF_USER_CHECK(loop_.extent(blocks).range().high <= parts.constant().value,
                  "it spreads a reduced axis over {} blocks, which cannot wait for each other; "
                  "schedule the reduction's operand, or cut() the reduction",
                  loop_.extent(blocks).range().high);
    MF_USER_CHECK(!body_.reduces(Role::Across) || (loop_.count(Binding::Block).is(1) &&
                                                   loop_.count(Binding::Serial, Role::Along).is(1)),
                  "its kernel reduces rows and columns, so a row must be on threads or unrolled");
    loop_.bind(loop_.as_parts(loop_.split(blocks, parts).inner), Binding::Block);
  }

  std::vector<Axis>::iterator unbound(int position) {
    const auto axis = axes_.begin() + loop_position(position, axes_.size());
    MF_USER_CHECK(axis->on.empty(), "the axis is on {} already", axis->on);
    return axis;
  }

  const Body& body_;
  LoopDomain loop_;
  std::vector<Axis> axes_;
};

}  // namespace

std::optional<int64_t> blocks_along_rows(const Node& reduction, const Graph& graph) {
  const Node* node = &graph[reduction.operands[0]];
  while (!schedules_kernel(node->schedule) && !node->cut) {
    const auto same = std::ranges::find_if(
        node->operands, [&](ValueId id) { return graph[id].shape == node->shape; });
    if (same == node->operands.end() || node->op->factors != broadcast_factors ||
        node->op->kind == OpKind::Statistic)
      return std::nullopt;
    node = &graph[*same];
  }
  if (node->cut) return std::nullopt;
  if (reduces(reduction) && row_shape(reduction, graph).length == 1) return 1;

  // The steps run on a body that has the largest share's axes and nothing else.
  auto pool = std::make_unique<ExprPool>();
  PieceTable table(*pool, 1);
  Body body = {std::move(pool), std::move(table)};
  const LocalShape sizes = largest_share(*node);
  for (const int dim : sequence(sizes.size()))
    body.axes.push_back({{}, body.pool->constant(sizes[dim]), dim});
  for (const int dim : reduced_dims(reduction, graph)) body.axes[dim].role = Role::Along;
  return in_context("schedule " + node->name, [&] {
    return HandScheduler(body, sequence(sizes.size()), *node).blocks_along_rows();
  });
}

Schedule schedule_by_hand(const Body& body, const Graph& graph) {
  const Body::HandSchedule& first = body.hand_schedules[0];
  const Node& node = graph[first.value];
  for (const Body::HandSchedule& other : body.hand_schedules) {
    MF_USER_CHECK(
        other.task_axes, "{} does not span its kernel's iteration space; {}",
        graph.label(other.value),
        body.has_rows ? "schedule what the kernel reduces" : "schedule an output, or cut there");
    MF_USER_CHECK(
        other.task_axes == first.task_axes && graph[other.value].schedule == node.schedule,
        "{} is in the same kernel, with another schedule", graph.label(other.value));
  }
  return HandScheduler(body, *first.task_axes, node)
      .finish("as written for " + graph.label(first.value));
}

}  // namespace meshfuse
