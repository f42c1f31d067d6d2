#include "runtime/rank_passes.h"

namespace meshfuse {
namespace {

// A block that waits may keep any other kernel's off its multiprocessor, so each counts as taking a
// whole one. Half of a shared GPU stays free, so that the rank that is waited for can run anything,
// clusters too.
bool all_can_wait(const LoweredKernel& lowered, const Machine& machine) {
  const int others = machine.islands->ranks_on_gpu - 1;
  return lowered.kernel.cluster == 1 &&
         lowered.blocks * std::max(1, 2 * others) <= machine.gpu.multiprocessors;
}

// Only the last block waits, but each pays for a fence.
bool closes_cheaply(const LoweredKernel& lowered, const Machine& machine) {
  return lowered.blocks <= 4 * machine.gpu.multiprocessors;
}

KernelStep lone_kernel(bool opens, bool closes, bool shares_gpu) {
  KernelStep step = {{}, {}, {}, {"kernel", "", ""}};
  step.lowered.kernel = lone_meeting(opens, closes, shares_gpu);
  step.lowered.blocks = 1;
  step.is_helper = true;
  return step;
}

}  // namespace

void place_waits(RankPlan& plan, const Machine& machine) {
  std::vector<RankPlan::Step>& steps = plan.steps;
  const auto opening = std::find_if(steps.rbegin(), steps.rend(), [](const RankPlan::Step& step) {
    return std::holds_alternative<LocalMeeting>(step);
  });
  if (std::get<LocalMeeting>(*opening).peers == 0) return;
  const bool shares_gpu = machine.islands->ranks_on_gpu > 1;
  const auto first = opening.base();
  if (first == steps.end()) {
    steps.emplace_back(lone_kernel(/*opens=*/true, /*closes=*/true, shares_gpu));
    return;
  }
  LoweredKernel& head = std::get<KernelStep>(*first).lowered;
  LoweredKernel& tail = std::get<KernelStep>(steps.back()).lowered;
  head.kernel.shares_gpu = tail.kernel.shares_gpu = shares_gpu;
  const bool opens = head.kernel.opens = all_can_wait(head, machine);
  const bool closes = tail.kernel.closes = closes_cheaply(tail, machine);
  // So few blocks need not spare registers.
  if (opens) head.kernel.least_resident_blocks = 1;
  if (!opens) steps.emplace(first, lone_kernel(/*opens=*/true, /*closes=*/false, shares_gpu));
  if (!closes) steps.emplace_back(lone_kernel(/*opens=*/false, /*closes=*/true, shares_gpu));
}

}  // namespace meshfuse
