#pragma once

#include <vector>

#include "access/body.h"
#include "access/vectorize.h"

namespace meshfuse {

/// An axis of a loop domain. The first ones are the body's axes.
using AxisId = int;

enum class Binding {
  Block,
  /// The blocks of one cluster.
  Cluster,
  Thread,
  /// A loop within each thread.
  Serial,
  Unroll,
  /// Unrolled, and accesses may be joined along it.
  Vector,
};

/// The indices of the block within its piece and of the thread. The serial loops across rows count
/// as one, `round`, and those along them as another, `step`. Each is none if there is no loop.
struct Position {
  Expr block, thread, round{}, step{};
};

template <class T>
struct ByRole {
  T across{}, along{};

  T& operator[](Role role) { return role == Role::Along ? along : across; }
  const T& operator[](Role role) const { return role == Role::Along ? along : across; }
};

/// A loop domain at one block and thread.
struct LoopNest {
  /// For every axis, its index.
  std::vector<Expr> indices;
  /// The point is in the domain where all of these are non-negative.
  ByRole<Conditions> conditions;
  /// These hold in the first of the threads, in a block and its cluster, that differ in one role.
  ByRole<Conditions> leads;
  /// Outermost first.
  std::vector<UnrolledLoop> loops;
  std::vector<Role> loop_roles;
};

/// How a stage walks a body's iteration space: transforms of its axes, and what runs each of the
/// resulting ones. An axis that is left unbound stays at index zero. A copy shares the axes so far.
class LoopDomain {
 public:
  struct Parts {
    AxisId outer, inner;
  };

  explicit LoopDomain(const Body& body);

  Expr extent(AxisId axis) const { return extents_[axis]; }
  Role role(AxisId axis) const { return roles_[axis]; }
  AxisId axis_count() const { return static_cast<AxisId>(extents_.size()); }

  /// The inner part gets `size`. The outer covers `slack` more indices than there are, which an
  /// inner part that is widened or shifted needs.
  Parts split(AxisId axis, Expr size, int64_t slack = 0);
  Parts split(AxisId axis, int64_t size, int64_t slack = 0);
  /// The outer part gets `size`.
  Parts split_outer(AxisId axis, Expr size);
  /// Outermost first, and of one role. No axes give an axis of one index.
  AxisId merge(const std::vector<AxisId>& axes, Role of_none = Role::Across);
  AxisId reverse(AxisId axis);
  /// Also visits `before` indices ahead of the first.
  AxisId widen(AxisId axis, int64_t before);
  /// Starts early if need be, where `address` is a multiple of `multiple`, and ends late enough to
  /// visit the same indices as before.
  AxisId align(AxisId axis, Expr address, int64_t multiple);
  /// Starts early in the same way, but ends as early: the next tile takes the rest.
  AxisId shift(AxisId axis, Expr address, int64_t multiple);

  /// The inner part of a split that the stage's accesses do not depend on, and so need not guard.
  void ignore(AxisId inner) { ignored_.push_back(inner); }
  /// Axes with one binding nest in the order of these calls, outermost first.
  void bind(AxisId axis, Binding binding) { bindings_.emplace_back(axis, binding); }
  /// Makes its index that of the body's axis of parts, if it has one. It then tells rows apart.
  AxisId as_parts(AxisId axis);

  /// The product of the extents with this binding, and with this role if one is given.
  Expr count(Binding binding, std::optional<Role> wanted = std::nullopt) const;
  /// For each run of thread axes with a role, from the innermost: its stride and its threads.
  std::vector<std::pair<int64_t, int64_t>> thread_runs(Role wanted) const;

  LoopNest nest(const Position& position) const;
  /// This domain's indices at the point of another, which has the first `shared` axes in common.
  /// Stops once `last` has an index.
  std::vector<Expr> follow(const LoopNest& other, AxisId shared, AxisId last) const;
  /// An expression in the body's variables, at the given indices.
  Expr at(Expr expr, const std::vector<Expr>& indices) const;

  std::string to_string() const;

 private:
  struct Transform {
    enum class Kind { Split, Merge, Reverse, Widen, Align, Shift };
    Kind kind;
    std::vector<AxisId> from, to;
    /// The slack, the widening or the multiple.
    int64_t amount = 0;
    Expr address{};
  };

  AxisId add(Transform transform, const std::vector<Expr>& extents);
  void undo(size_t transforms, std::vector<Expr>& indices, ByRole<Conditions>* conditions) const;
  Expr lead(const Transform& aligning, size_t earlier, std::vector<Expr> indices) const;

  const Body* body_;
  std::vector<Expr> extents_;
  std::vector<Role> roles_;
  std::optional<AxisId> parts_;
  std::vector<Transform> transforms_;
  std::vector<AxisId> ignored_;
  std::vector<std::pair<AxisId, Binding>> bindings_;
};

}  // namespace meshfuse
