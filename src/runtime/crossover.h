#pragma once

#include "runtime/executor.h"

// Past some size, a library of collectives may be faster than kernels that use each other's memory.

namespace meshfuse {

/// Whether a plan has a direct reshard that is large enough for that.
bool may_cross_over(const SharedPlan& shared);

/// Times a transpose and an all-reduce both ways, with so many bytes on each rank, from the most
/// down. Later plans use `peer` only below the sizes at which it lost. Collective.
void measure_crossover(const World& world,
                       const std::vector<int64_t>& sizes = {64 << 20, 16 << 20, 4 << 20});

/// Times a plan with no overlap beside those that `plan` gives for several sizes of chunks, and
/// returns the fastest. Collective.
std::shared_ptr<Executor> with_best_overlap(
    std::shared_ptr<Executor> whole,
    const std::function<std::shared_ptr<Executor>(int64_t overlap_bytes)>& plan);

}  // namespace meshfuse
