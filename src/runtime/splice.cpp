#include "runtime/splice.h"

#include <bit>
#include <utility>

#include "ir/builder.h"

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
  const size_t first = plan.steps.size();
  splice(fusion, 0, {combination.first_addend.buffer, combination.result.buffer},
         {{{combination.pitch * scale, 1}, combination.first_addend.address * scale},
          {{1}, combination.result.address * scale}},
         gpu, plan);
  for (size_t step = first; step < plan.steps.size(); ++step) {
    auto& kernel = std::get<KernelStep>(plan.steps[step]);
    kernel.elements_read.clear();
    kernel.is_helper = true;
  }
}

}  // namespace meshfuse
