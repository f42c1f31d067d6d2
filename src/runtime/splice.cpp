#include "runtime/splice.h"

#include <utility>

namespace meshfuse {

void splice(const Fusion& fusion, ValueId value, std::vector<BufferId> buffers,
            const std::vector<View>& views, const GpuProperties& gpu, RankPlan& plan) {
  RankPlan own = plan_steps(plan_shared(*fusion.graph(), {}, {1, gpu}), 0, views);
  while (buffers.size() < own.buffers.size()) {
    plan.buffers.push_back(own.buffers[buffers.size()]);
    buffers.push_back(static_cast<BufferId>(plan.buffers.size()) - 1);
  }
  for (RankPlan::Step& step : own.steps) {
    if (auto* kernel = std::get_if<KernelStep>(&step)) {
      for (BufferId& buffer : kernel->lowered.buffers) buffer = buffers[buffer];
      for (auto* counts : {&kernel->elements_read, &kernel->elements_written}) {
        for (const auto& [buffer, elements] : std::exchange(*counts, {}))
          (*counts)[buffers[buffer]] += elements;
      }
      for (const auto& [read, written] : std::exchange(kernel->safe_in_place, {}))
        kernel->safe_in_place.emplace(buffers[read], buffers[written]);
      kernel->results.clear();
    } else {
      auto& calls = std::get<LibraryCalls>(step);
      calls.value = value;
      for (LibraryCalls::Argument& argument : calls.arguments)
        argument.buffer = buffers[argument.buffer];
    }
    plan.steps.push_back(std::move(step));
  }
}

}  // namespace meshfuse
