#include "lower/lower.h"

#include "lower/stage.h"

namespace meshfuse {
namespace {

void note_widths(const Body& body, const Stage& stage, const PlannedStage& planned,
                 LoweredKernel& lowered) {
  for (const auto& [access, plan] : planned.accesses) {
    // Only the copy into a shared array reads global memory.
    if (plan.shared_array && !stage.tile) continue;
    const LoweredKernel::Width own = {plan.vector.width, plan.vector.limit};
    LoweredKernel::Width& narrowest =
        lowered.widths.try_emplace(body.accesses[access].value, own).first->second;
    if (own.elements < narrowest.elements) narrowest = own;
    lowered.guards += plan.vector.guards();
  }
}

}  // namespace

void lower(const Body& body, const Schedule& schedule, bool is_last, LoweredKernel& lowered) {
  Kernel& kernel = lowered.kernel;
  const LoopDomain& first = schedule.stages[0].loop;
  kernel.threads = static_cast<int>(first.count(Binding::Thread).constant().value);
  kernel.resident_blocks = schedule.resident_blocks;
  Emitter emitter(lowered, body.table, first.count(Binding::Block), is_last);
  const Expr rounds = first.count(Binding::Serial);
  const Expr round = rounds.is(1) ? Expr() : emitter.open_loop(rounds);
  const std::vector<PlannedStage> planned =
      plan_accesses(body, schedule, {emitter.block(), emitter.thread(), round}, kernel);

  bool copies_pending = false;
  for (size_t i = 0; i < planned.size(); ++i) {
    const Stage& stage = schedule.stages[i];
    StageLowering lowering(body, planned[i], lowered, emitter, copies_pending);
    if (stage.tile) {
      lowering.copy(stage.accesses[0]);
    } else {
      lowering.compute(stage.accesses);
    }
    note_widths(body, stage, planned[i], lowered);
  }
  if (round) kernel.append({Opcode::End}, 0);
  if (!is_last) kernel.append({Opcode::End}, 0);
}

}  // namespace meshfuse
