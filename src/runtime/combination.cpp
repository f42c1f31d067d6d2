#include "runtime/combination.h"

#include <bit>
#include <utility>

#include "ir/builder.h"
#include "runtime/splice.h"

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
