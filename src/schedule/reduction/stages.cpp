#include "schedule/reduction/reduction.h"

namespace meshfuse {
namespace {

std::string reason_for(const RowGeometry& rows, const Blocking& blocking, bool loops) {
  const int64_t threads = blocking.sides.along.threads;
  std::string reason = formatted("{} thread{} for each row", threads, threads == 1 ? "" : "s");
  if (blocking.cluster > 1)
    reason += formatted(", in each of {} blocks of a cluster", blocking.cluster);
  if (!rows.body.parts().is(1)) {
    reason += formatted(
        ", {} {} parts",
        rows.body.reduces(Role::Across) ? "with the columns' totals in" : "or each of its",
        rows.body.parts().constant().value);
  }
  if (rows.passes > 1) {
    reason += blocking.keeps_in_shared ? "; it is kept in shared memory"
              : loops                  ? "; it is too long to keep, and is read again"
                                       : "; it is kept in registers";
  }
  return reason + (rows.is_aligned_by_row ? "; each row is aligned by itself" : "");
}

}  // namespace

Schedule schedule_reduction(const RowGeometry& rows, const Blocking& blocking) {
  const Body& body = rows.body;
  LoopDomain loop = rows.domain;
  const Role in_parts = body.reduces(Role::Across) ? Role::Across : Role::Along;
  const Role outer = rows.inner == Role::Along ? Role::Across : Role::Along;
  AxisId across_blocks = 0;
  std::optional<AxisId> parts;
  // Each side is dealt out from the inside: to threads, a cluster's blocks, unrolling and parts.
  for (const Role role : {outer, rows.inner}) {
    AxisId left = rows.axes[role];
    const auto take = [&](Expr size) {
      const LoopDomain::Parts split = loop.split(left, size);
      left = split.outer;
      return split.inner;
    };
    const auto literal = [&](int64_t size) { return body.pool->constant(size); };
    // The parts of columns may come first, so that a block's rows are all aligned alike.
    const bool parts_lead = role == outer && rows.is_aligned_by_row;
    const bool has_parts = role == in_parts && !rows.has_parts_abreast;
    if (has_parts && parts_lead) parts = take(body.parts());
    loop.bind(take(literal(blocking.sides[role].threads)), Binding::Thread);
    if (role == Role::Along) loop.bind(take(literal(blocking.cluster)), Binding::Cluster);
    loop.bind(take(literal(blocking.sides[role].unroll)), Binding::Unroll);
    if (has_parts && !parts_lead) parts = take(body.parts());
    if (role == Role::Across && role != in_parts) {
      across_blocks = left;
    } else {
      loop.bind(left, Binding::Serial);
    }
  }
  loop.bind(rows.lane, Binding::Vector);
  // Blocks that run together read memory that lies together.
  if (in_parts == Role::Along && rows.inner == Role::Along)
    loop.bind(across_blocks, Binding::Block);
  if (parts) loop.bind(loop.as_parts(*parts), Binding::Block);
  if (in_parts == Role::Along && rows.inner == Role::Across)
    loop.bind(across_blocks, Binding::Block);

  Schedule schedule = {rows.passes > 1 ? "normalization" : "reduction", {}, loop.axis_count()};
  if (blocking.keeps_in_shared) schedule.stages.push_back({loop, rows.keepable});
  schedule.stages.push_back({loop, body.stores()});
  schedule.reason = reason_for(rows, blocking, !loop.count(Binding::Serial, Role::Along).is(1));
  schedule.least_resident_blocks = blocking.least_resident_blocks;
  if (blocking.prefetches && !loop.count(Binding::Serial, Role::Across).is(1)) {
    schedule.prefetched = filtered(rows.keepable, [&](int load) {
      return !body.accesses[load].is_in_window &&
             body.operations[body.operation_of(load)].lookups.empty();
    });
  }
  if (!schedule.prefetched.empty()) schedule.reason += "; the next rows are prefetched";
  return schedule;
}

}  // namespace meshfuse
