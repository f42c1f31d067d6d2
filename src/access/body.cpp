#include "access/body.h"

#include <algorithm>

#include "access/operations.h"
#include "access/shifted.h"
#include "base/text.h"
#include "ir/ops/reduce.h"

namespace meshfuse {
namespace {

// Traces a task's results, and returns their uses.
std::vector<Use::Source> trace_task(Trace& trace, const Task& task, const Index& variables,
                                    const Stored& stored) {
  for (const auto& [value, axes] : task.reductions.operand_axes)
    trace.reduce_at(value, trace.index_of(axes, variables));
  const std::vector<Role>& roles = task.reductions.roles;
  if (contains(roles, Role::Part)) trace.set_part(variables[position_of(roles, Role::Part)]);
  std::vector<Use::Source> results;
  for (const Task::Result& result : task.results)
    results.push_back(
        {result.value, trace.need_along(result.value, result.axes, variables, result.shaped_like)});
  trace.complete([&](ValueId value, const std::vector<Use>&) { return stored.contains(value); });
  return results;
}

void note_seams(const Use& use, const Index& variables, Body& body) {
  for (const Use::Source& source : use.sources) {
    for (const Expr& condition : source.when) {
      for (const int axis : sequence(variables.size())) {
        const int64_t slope = condition.coefficient(variables[axis]).value;
        const int64_t constant = condition.constant().value;
        if (condition.terms().size() == 1 && std::abs(slope) == 1)
          body.seams[axis].insert(slope > 0 ? -constant : constant + 1);
      }
    }
  }
}

std::optional<std::vector<int>> spanning_axes(const Use& use, const Extents& extents,
                                              const Task& task, const Index& variables) {
  std::vector<int> axes;
  const std::vector<std::optional<int>> plain = plain_axes(use.index, variables);
  int64_t elements = 1;
  for (size_t d = 0; d < plain.size(); ++d) {
    if (plain[d] ? extents[d].value != task.extents[*plain[d]].value : extents[d].value != 1)
      return std::nullopt;
    axes.push_back(plain[d].value_or(kNoAxis));
    elements *= extents[d].value;
  }
  int64_t points = 1;
  for (size_t axis = 0; axis < task.extents.size(); ++axis) {
    if (task.reductions.roles.empty() || task.reductions.roles[axis] != Role::Part)
      points *= task.extents[axis].value;
  }
  return elements == points ? std::optional(axes) : std::nullopt;
}

// Whether a task can take a storage, whose dimensions have these axes, piece by piece.
bool keeps_rows_whole(const Task& task, const Storage& storage, const std::vector<int>& axes) {
  const std::vector<Role>& roles = task.reductions.roles;
  for (const Piece& piece : storage) {
    for (size_t d = 0; d < axes.size() && !roles.empty(); ++d) {
      const Span& span = piece.dims[d].span;
      if (axes[d] != kNoAxis &&
          (task.reductions.needs_whole_tensors || roles[axes[d]] != Role::Across) &&
          (span.start > 0 || span.start + span.length < task.extents[axes[d]].value))
        return false;
    }
  }
  return true;
}

}  // namespace

Body build_body(const Frame& frame, const Task& task, const Stored& stored) {
  auto pool = std::make_unique<ExprPool>();
  const Index variables = variables_over(task.window, *pool);
  Trace trace(frame, *pool);
  const std::vector<Use::Source> results = trace_task(trace, task, variables, stored);

  // In the graph's order, so that building one value rarely recurses into another.
  OperationBuilder builder(frame, trace, stored, task.reductions);
  for (const auto& [value, uses] : trace.uses()) {
    for (const int use : sequence(uses.size())) builder.build({value, use});
  }
  for (size_t k = 0; k < results.size(); ++k) builder.store(results[k], task.results[k].storage);

  Body body = assign_addresses(std::move(pool), variables, task, builder.references,
                               std::move(builder.operations));
  for (const auto& [value, uses] : trace.uses()) {
    const Node& node = frame.graph()[value];
    body.resizes = body.resizes || (node.op->kind == OpKind::Resize && !stored.contains(value));
    body.sums_terms = body.sums_terms || (reduces(node) && !stored.contains(value));
    for (const Use& use : uses) note_seams(use, variables, body);
    if (!schedules_kernel(node.schedule)) continue;
    body.hand_schedules.push_back(
        {value, spanning_axes(uses[0], frame.extents(value), task, variables)});
  }
  body.sums_segments =
      sums_segments(frame.graph()[results[0].value]) && !task.reductions.operand_axes.empty();
  body.scatters = frame.graph()[results[0].value].op->kind == OpKind::Update &&
                  task.reductions.operand_axes.contains(results[0].value);
  for (auto& written : body.elements_written) {
    if (body.sums_segments || body.scatters) written.second = kUpdated;
  }
  // A reduction that the task was formed for may be needed on other ranks only.
  const auto lacks_an_axis = [&](const Task::Result& result) {
    return std::ranges::any_of(
        body.axes, [&](const Body::Axis& axis) { return !contains(result.axes, axis.task_axis); });
  };
  body.has_rows = !body.sums_segments && !body.scatters &&
                  (body.reduces(Role::Along) || body.reduces(Role::Across) ||
                   std::ranges::any_of(task.results, lacks_an_axis));
  if (body.has_rows) body.task_roles = task.reductions.roles;
  for (Body::Axis& axis : body.axes) {
    const Role role =
        task.reductions.roles.empty() ? Role::Across : task.reductions.roles[axis.task_axis];
    if (role == Role::Part || body.has_rows) axis.role = role;
  }
  if (body.hand_schedules.empty()) split_axes_at_divisions(body);
  return body;
}

bool can_write(const Task& task, const Task::Result& result, const Frame& frame) {
  if (!result.shaped_like) return keeps_rows_whole(task, result.storage, result.axes);
  return is_one_box(result.storage) && elements_in(result.storage) == frame.elements(result.value);
}

std::set<ValueId> needing_whole_tensors(const Frame& frame, const Task& task,
                                        const Stored& stored) {
  ExprPool pool;
  const Index variables = variables_over(task.window, pool);
  Trace trace(frame, pool);
  trace_task(trace, task, variables, stored);
  std::set<ValueId> values;
  for (const auto& [value, uses] : trace.uses()) {
    const auto storage = stored.find(value);
    if (storage == stored.end() || storage->second.empty() || is_one_box(storage->second)) continue;
    for (const Use& use : uses) {
      const std::optional<Shifted> shifted =
          shifted_to(variables, task.window, use.index, use.conditions, storage->second);
      std::vector<int> axes;
      for (const std::optional<int>& axis :
           plain_axes(shifted ? shifted->index : Index(), variables))
        axes.push_back(axis.value_or(kNoAxis));
      if (!shifted || !keeps_rows_whole(task, shifted->storage, axes)) values.insert(value);
    }
  }
  return values;
}

Expr Body::stride(const Access& access, int axis) const {
  Substitution step;
  step.set(axes[axis].variable, axes[axis].variable + 1);
  return step(access.address) - access.address;
}

int64_t Body::elements_reached(const Access& access) const {
  auto count = static_cast<int64_t>(table.pieces());
  for (const Axis& axis : axes) {
    if (!access.address.depends_on(axis.variable)) continue;
    Range range = axis.variable.range();
    for (const Expr& condition : access.conditions) {
      const int64_t slope =
          condition.terms().size() == 1 ? condition.coefficient(axis.variable).value : 0;
      if (slope == 1) range.low = std::max(range.low, -condition.constant().value);
      if (slope == -1) range.high = std::min(range.high, condition.constant().value);
    }
    count *= std::max<int64_t>(range.high - range.low + 1, 0);
  }
  return count;
}

std::vector<int> Body::stores() const {
  return filtered(sequence(accesses.size()), [&](int access) { return accesses[access].is_store; });
}

int Body::operation_of(int access) const {
  return position_of(operations, access,
                     [](const Operation& each) { return each.is_access() ? each.which : -1; });
}

Expr Body::parts() const {
  for (const Axis& axis : axes) {
    if (axis.role == Role::Part) return axis.extent;
  }
  return pool->constant(1);
}

bool Body::reduces(Role over) const {
  return std::ranges::any_of(operations, [&](const Operation& operation) {
    return operation.kind == Operation::Kind::Reduce && operation.over() == over;
  });
}

std::vector<bool> Body::needed_by(const std::vector<int>& wanted,
                                  const std::vector<int>& tiled) const {
  std::vector<bool> needed(operations.size());
  std::vector<bool> checked(operations.size());
  for (size_t id = operations.size(); id-- > 0;) {
    const Operation& operation = operations[id];
    const auto is_among = [&](const std::vector<int>& list) {
      return operation.is_access() && contains(list, operation.which);
    };
    // A bad id is reported even if nothing is read with it.
    const bool must_check =
        operation.kind == Operation::Kind::Lookup && !checked[id] && accesses[wanted[0]].is_store;
    if (is_among(wanted) || must_check) needed[id] = true;
    if (!needed[id]) continue;
    for (const int operand : operation.operands) needed[operand] = true;
    for (const int lookup : operation.lookups) (is_among(tiled) ? checked : needed)[lookup] = true;
  }
  return needed;
}

void Body::split_axis(int position, Int size) {
  const Axis whole = axes[position];
  const Expr count = whole.extent / size;
  const std::string name = whole.variable.to_string();
  const Axis outer = {pool->variable(name + "a", {0, count.range().high - 1}), count,
                      whole.task_axis, whole.role};
  const Axis inner = {pool->variable(name + "b", {0, size.value - 1}), pool->constant(size),
                      whole.task_axis, whole.role};
  axes[position] = inner;
  axes.insert(axes.begin() + position, outer);
  Substitution substitution;
  substitution.set(whole.variable, outer.variable * size + inner.variable);
  substitute(substitution);
}

void Body::substitute(Substitution& substitution) {
  for (Access& access : accesses) {
    access.address = substitution(access.address);
    for (Expr& condition : access.conditions) condition = substitution(condition);
  }
  for (Operation& operation : operations) {
    for (Expr& expr : operation.exprs) expr = substitution(expr);
  }
}

std::string Body::to_string() const {
  std::string text = formatted("{} pieces, {} operations\n", table.pieces(), operations.size());
  for (const Axis& axis : axes)
    text += formatted("for {} < {}\n", axis.variable.to_string(), axis.extent.to_string());
  for (const Access& access : accesses) {
    text += formatted("  {} %{} in buffer {} at {}{}\n", access.is_store ? "store" : "load",
                      access.value, join(access.buffers, " or "), access.address.to_string(),
                      join(access.conditions, "",
                           [](Expr condition) { return " if 0 <= " + condition.to_string(); }));
  }
  return text;
}

}  // namespace meshfuse
