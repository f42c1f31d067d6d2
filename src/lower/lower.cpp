#include "lower/lower.h"

#include <algorithm>

#include "lower/reduction.h"

namespace meshfuse {
namespace {

void note_widths(const Body& body, const PlannedStage& planned, LoweredKernel& lowered) {
  for (const auto& [access, plan] : planned.accesses) {
    if (plan.reads_shared()) continue;
    const LoweredKernel::Width own = {plan.vector.width, plan.vector.limit};
    LoweredKernel::Width& narrowest =
        lowered.widths.try_emplace(body.accesses[access].value, own).first->second;
    if (own.elements < narrowest.elements) narrowest = own;
    // That one thread stores what several hold is no bounds condition.
    int leads = 0;
    for (const Role role : {Role::Across, Role::Along}) {
      if (body.accesses[access].is_store &&
          !planned.dependences[body.operation_of(access)].varies(role))
        leads += static_cast<int>(planned.nest.leads[role].size());
    }
    lowered.guards += plan.vector.guards() - leads;
  }
}

// Then the cache can join the parts, if they come at about the same time.
bool pieces_share_sectors(const Body& body) {
  return std::ranges::any_of(body.accesses, [&](const Access& access) {
    Substitution at_start_of_row;
    for (const int axis : sequence(body.axes.size())) {
      if (body.stride(access, axis).is(1))
        at_start_of_row.set(body.axes[axis].variable, body.pool->constant(0));
    }
    return !(access.is_store && access.is_in_window) &&
           at_start_of_row(access.address).known_divisor() * size_of(access.type) % kSectorBytes !=
               0;
  });
}

void lower_stages(const Body& body, const Schedule& schedule,
                  const std::vector<PlannedStage>& planned, LoweredKernel& lowered,
                  Emitter& emitter) {
  bool copies_pending = false;
  for (size_t i = 0; i < planned.size(); ++i) {
    const Stage& stage = schedule.stages[i];
    StageLowering lowering(body, planned[i], lowered, emitter, copies_pending);
    if (stage.tile) {
      lowering.copy(stage.accesses[0]);
    } else {
      lowering.compute();
    }
  }
}

}  // namespace

int LoweredKernel::buffer_for(BufferId buffer, const Access& access) {
  const int position = add_once(buffers, buffer);
  if (position == std::ssize(kernel.buffers))
    kernel.buffers.push_back({access.type, false, access.is_in_window});
  kernel.buffers[position].written |= access.is_store;
  return position;
}

void lower(const Body& body, const Schedule& schedule, bool is_last, LoweredKernel& lowered) {
  Kernel& kernel = lowered.kernel;
  const LoopDomain& first = schedule.stages[0].loop;
  kernel.threads = static_cast<int>(first.count(Binding::Thread).constant().value);
  kernel.resident_blocks = schedule.resident_blocks;
  kernel.least_resident_blocks = schedule.least_resident_blocks;
  kernel.cluster = static_cast<int>(first.count(Binding::Cluster).constant().value);
  Emitter emitter(lowered, body.table, first.count(Binding::Block) * kernel.cluster, is_last,
                  kernel.cluster == 1 && pieces_share_sectors(body));
  // Before any loop, and on their way together.
  for (const Access& access : body.accesses) {
    if (access.is_in_window) emitter.find_window(access);
  }
  const auto serial_index = [&](const char* name, Role role) {
    const Expr count = first.count(Binding::Serial, role);
    return count.is(1) ? Expr() : body.pool->variable(name, {0, count.range().high - 1});
  };
  const Position position = {emitter.block(), emitter.thread(), serial_index("round", Role::Across),
                             serial_index("step", Role::Along)};
  const std::vector<PlannedStage> planned = plan_accesses(body, schedule, position, kernel);
  for (const PlannedStage& stage : planned) note_widths(body, stage, lowered);

  if (body.has_rows) {
    lower_reductions(body, schedule, position, planned, lowered, emitter);
  } else {
    if (position.round) emitter.open_loop(position.round, first.count(Binding::Serial));
    lower_stages(body, schedule, planned, lowered, emitter);
    if (position.round) emitter.close();
  }
  emitter.finish();
}

}  // namespace meshfuse
