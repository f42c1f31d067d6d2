#include "schedule/loop_domain.h"

#include <algorithm>

#include "base/text.h"
#include "index/division.h"

namespace meshfuse {
namespace {

// Spreads `index` over `axes` as row-major digits.
void unmerge(Expr index, const std::vector<AxisId>& axes, const std::vector<Expr>& extents,
             std::vector<Expr>& indices) {
  for (size_t i = axes.size(); i-- > 1;) {
    indices[axes[i]] = index % extents[axes[i]];
    index = index / extents[axes[i]];
  }
  if (!axes.empty()) indices[axes[0]] = index;
}

}  // namespace

LoopDomain::LoopDomain(const Body& body) : body_(&body) {
  for (const Body::Axis& axis : body.axes) {
    extents_.push_back(axis.extent);
    roles_.push_back(axis.role);
  }
}

AxisId LoopDomain::add(Transform transform, const std::vector<Expr>& extents) {
  const AxisId first = axis_count();
  roles_.resize(roles_.size() + extents.size(),
                transform.from.empty() ? Role::Across : role(transform.from[0]));
  for (const Expr& extent : extents) {
    transform.to.push_back(axis_count());
    extents_.push_back(extent);
  }
  transforms_.push_back(std::move(transform));
  return first;
}

LoopDomain::Parts LoopDomain::split(AxisId axis, Expr size, int64_t slack) {
  const AxisId outer = add({Transform::Kind::Split, {axis}, {}, slack},
                           {ceil_div(extent(axis) + slack, size), size});
  return {outer, outer + 1};
}

LoopDomain::Parts LoopDomain::split(AxisId axis, int64_t size, int64_t slack) {
  return split(axis, body_->pool->constant(size), slack);
}

LoopDomain::Parts LoopDomain::split_outer(AxisId axis, Expr size) {
  const AxisId outer =
      add({Transform::Kind::Split, {axis}, {}}, {size, ceil_div(extent(axis), size)});
  return {outer, outer + 1};
}

AxisId LoopDomain::merge(const std::vector<AxisId>& axes, Role of_none) {
  for (const AxisId axis : axes) MF_ASSERT(role(axis) == role(axes[0]));
  if (axes.size() == 1) return axes[0];
  Expr total = body_->pool->constant(1);
  for (const AxisId axis : axes) total = total * extent(axis);
  const AxisId merged = add({Transform::Kind::Merge, axes, {}}, {total});
  if (axes.empty()) roles_[merged] = of_none;
  return merged;
}

AxisId LoopDomain::reverse(AxisId axis) {
  return add({Transform::Kind::Reverse, {axis}, {}}, {extent(axis)});
}

AxisId LoopDomain::widen(AxisId axis, int64_t before) {
  return before == 0 ? axis
                     : add({Transform::Kind::Widen, {axis}, {}, before}, {extent(axis) + before});
}

AxisId LoopDomain::align(AxisId axis, Expr address, int64_t multiple) {
  Transform aligning = {Transform::Kind::Align, {axis}, {}, multiple, address};
  const std::vector<Expr> anywhere = mapped(extents_, [&](const Expr& size) {
    return size.is(1) ? size - 1 : body_->pool->variable("any", {0, size.range().high - 1});
  });
  const int64_t reach =
      multiple - std::gcd(multiple, lead(aligning, transforms_.size(), anywhere).known_divisor());
  return reach == 0 ? axis : add(std::move(aligning), {extent(axis) + reach});
}

AxisId LoopDomain::shift(AxisId axis, Expr address, int64_t multiple) {
  return add({Transform::Kind::Shift, {axis}, {}, multiple, address}, {extent(axis)});
}

AxisId LoopDomain::as_parts(AxisId axis) {
  roles_[axis] = Role::Across;
  return parts_.emplace(axis);
}

Expr LoopDomain::count(Binding binding, std::optional<Role> wanted) const {
  Expr total = body_->pool->constant(1);
  for (const auto& [axis, bound] : bindings_) {
    if (bound == binding && (!wanted || role(axis) == wanted)) total = total * extent(axis);
  }
  return total;
}

std::vector<std::pair<int64_t, int64_t>> LoopDomain::thread_runs(Role wanted) const {
  std::vector<std::pair<int64_t, int64_t>> runs;
  int64_t stride = 1;
  for (const auto& bound : std::views::reverse(bindings_)) {
    if (bound.second != Binding::Thread) continue;
    const int64_t threads = extent(bound.first).constant().value;
    if (role(bound.first) == wanted && threads > 1) {
      if (runs.empty() || runs.back().first * runs.back().second != stride)
        runs.emplace_back(stride, 1);
      runs.back().second *= threads;
    }
    stride *= threads;
  }
  return runs;
}

Expr LoopDomain::at(Expr expr, const std::vector<Expr>& indices) const {
  Substitution substitution;
  for (size_t axis = 0; axis < body_->axes.size(); ++axis) {
    substitution.set(body_->axes[axis].variable, indices[axis]);
  }
  return substitution(expr);
}

// How early an aligned or shifted axis starts, given the indices of the axes beside it.
Expr LoopDomain::lead(const Transform& aligning, size_t earlier, std::vector<Expr> indices) const {
  indices[aligning.from[0]] = body_->pool->constant(0);
  undo(earlier, indices, nullptr);
  return residue(at(aligning.address, indices), aligning.amount);
}

// Works back through the first `transforms` transforms, from the axes that they leave.
void LoopDomain::undo(size_t transforms, std::vector<Expr>& indices,
                      ByRole<Conditions>* conditions) const {
  using enum Transform::Kind;
  for (size_t t = transforms; t-- > 0;) {
    const Transform& transform = transforms_[t];
    const Expr index = indices[transform.to[0]];
    if (transform.kind == Merge) {
      unmerge(index, transform.from, extents_, indices);
      continue;
    }
    const AxisId axis = transform.from[0];
    bool may_overrun = transform.kind == Align;
    if (transform.kind == Split) {
      const Expr size = extent(transform.to[1]);
      indices[axis] = index * size + indices[transform.to[1]];
      may_overrun =
          (transform.amount > 0 || !(extent(transform.to[0]) * size - extent(axis)).is(0)) &&
          !contains(ignored_, transform.to[1]);
    } else if (transform.kind == Reverse) {
      indices[axis] = extent(axis) - index - 1;
    } else {
      indices[axis] =
          transform.kind == Widen ? index - transform.amount : index - lead(transform, t, indices);
    }
    if (may_overrun && conditions != nullptr) {
      Conditions& own = (*conditions)[role(axis)];
      own.insert(own.end(), {indices[axis], extent(axis) - indices[axis] - 1});
    }
  }
}

LoopNest LoopDomain::nest(const Position& position) const {
  ExprPool& pool = *body_->pool;
  LoopNest nest = {std::vector(extents_.size(), pool.constant(0)), {}, {}, {}, {}};
  std::map<Binding, std::vector<AxisId>> merged;
  ByRole<std::vector<AxisId>> serial;
  for (const auto& [axis, binding] : bindings_) {
    if (extent(axis).is(1)) continue;
    if (binding != Binding::Unroll && binding != Binding::Vector) {
      (binding == Binding::Serial ? serial[role(axis)] : merged[binding]).push_back(axis);
      continue;
    }
    MF_ASSERT(extent(axis).is_constant());
    const int64_t iterations = extent(axis).constant().value;
    nest.indices[axis] = pool.variable(formatted("u{}", nest.loops.size()), {0, iterations - 1});
    nest.loops.push_back({nest.indices[axis], iterations, binding == Binding::Vector});
    nest.loop_roles.push_back(role(axis));
  }
  std::vector<AxisId> blocks = merged[Binding::Block];
  blocks.append_range(merged[Binding::Cluster]);
  unmerge(position.block, blocks, extents_, nest.indices);
  unmerge(position.thread, merged[Binding::Thread], extents_, nest.indices);
  unmerge(position.round, serial.across, extents_, nest.indices);
  unmerge(position.step, serial.along, extents_, nest.indices);
  for (const Binding binding : {Binding::Block, Binding::Cluster, Binding::Thread}) {
    for (const AxisId axis : merged[binding]) {
      if (axis != parts_) nest.leads[role(axis)].push_back(nest.indices[axis] * -1);
    }
  }
  undo(transforms_.size(), nest.indices, &nest.conditions);
  for (size_t axis = 0; axis < body_->axes.size() && parts_; ++axis) {
    if (roles_[axis] == Role::Part) nest.indices[axis] = nest.indices[*parts_];
  }
  return nest;
}

std::vector<Expr> LoopDomain::follow(const LoopNest& other, AxisId shared, AxisId last) const {
  using enum Transform::Kind;
  std::vector<Expr> indices(other.indices.begin(), other.indices.begin() + shared);
  indices.resize(extents_.size(), body_->pool->constant(0));
  for (size_t t = 0; t < transforms_.size() && transforms_[t].to[0] <= last; ++t) {
    const Transform& transform = transforms_[t];
    if (transform.to[0] < shared) continue;
    Expr index = body_->pool->constant(0);
    for (const AxisId axis : transform.from) index = index * extent(axis) + indices[axis];
    if (transform.kind == Split) {
      unmerge(index, transform.to, extents_, indices);
    } else if (transform.kind == Reverse) {
      indices[transform.to[0]] = extent(transform.to[0]) - index - 1;
    } else if (transform.kind == Merge || transform.kind == Widen) {
      indices[transform.to[0]] = index + transform.amount;
    } else {
      indices[transform.to[0]] = index + lead(transform, t, indices);
    }
  }
  return indices;
}

std::string LoopDomain::to_string() const {
  constexpr const char* kNames[] = {"block", "cluster", "thread", "serial", "unroll", "vector"};
  std::vector<std::string> parts;
  for (const auto& [axis, binding] : bindings_) {
    if (extent(axis).is(1)) continue;
    parts.push_back(
        formatted("{}:{}", kNames[std::to_underlying(binding)], extent(axis).range().high));
  }
  return bracketed(parts);
}

}  // namespace meshfuse
