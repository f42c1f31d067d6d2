#include "runtime/combination.h"

#include <bit>
#include <utility>

#include "ir/builder.h"

namespace meshfuse {

void add_combination(const Node& source, const Combination& combination, const GpuProperties& gpu,
                     RankPlan& plan) {
  // A choice among zeros is a sum of integers, which keeps every bit.
  const bool is_choice = source.layout.pending == kPendingChoice;
  constexpr DType kIntegers[] = {DType::U8, DType::I16, DType::I32, DType::I64, DType::I64};
  const DType type =
      is_choice ? kIntegers[std::countr_zero<unsigned>(size_of(source.type))] : source.type;
  const int64_t scale = size_of(source.type) / size_of(type);

  Fusion fusion;
  const Value addends = fusion.input(
      "addends", type, {combination.count, Size::at_run_time(combination.result.elements * scale)});
  const Value total = apply(fusion.graph(), find_op(is_choice ? "sum" : source.layout.pending),
                            {{addends}, {{0}, {false}}});
  fusion.output("total", as_type(total, type));
  RankPlan own =
      plan_rank(plan_shared(*fusion.graph(), {}, {1, gpu}), 0,
                {{{combination.pitch * scale, 1}, combination.first_addend.address * scale},
                 {{1}, combination.result.address * scale}});

  std::vector<BufferId> images = {combination.first_addend.buffer, combination.result.buffer};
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
