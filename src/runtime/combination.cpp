#include "runtime/combination.h"

#include <utility>

#include "ir/builder.h"

namespace meshfuse {

void add_combination(const Node& source, const Combination& combination, const GpuProperties& gpu,
                     RankPlan& plan) {
  Fusion fusion;
  const Value addends = fusion.input(
      "addends", source.type, {combination.count, Size::at_run_time(combination.result.elements)});
  const Value total =
      apply(fusion.graph(), find_op(source.layout.pending), {{addends}, {{0}, {false}}});
  fusion.output("total", as_type(total, source.type));
  RankPlan own = plan_rank(plan_shared(*fusion.graph(), {}, 1, gpu), 0,
                           {{{combination.pitch, 1}}, {{1}, combination.result.address}}, gpu);

  std::vector<BufferId> images = {combination.addends, combination.result.buffer};
  while (images.size() < own.buffers.size()) {
    plan.buffers.push_back(own.buffers[images.size()]);
    images.push_back(static_cast<BufferId>(plan.buffers.size()) - 1);
  }
  for (auto& step : own.steps) {
    auto& kernel = std::get<KernelStep>(step);
    for (BufferId& buffer : kernel.lowered.buffers) buffer = images[buffer];
    for (const auto& [buffer, elements] : std::exchange(kernel.elements_written, {}))
      kernel.elements_written[images[buffer]] = elements;
    kernel.elements_read.clear();
    kernel.is_within_collective = true;
    plan.steps.emplace_back(std::move(kernel));
  }
}

}  // namespace meshfuse
