#pragma once

#include "device/host/checker.h"

// Runs the kernel IR on the host, each instruction across all of a block's threads.
namespace meshfuse {

void execute(const Kernel& kernel, const Launch& launch);

/// Also throws at an access out of bounds or misaligned, a race, a use of unwritten memory, an
/// output left unwritten or a deadlock. Blocks run in an order drawn from `seed`.
MemoryCounts execute_checked(const Kernel& kernel, const Launch& launch, uint64_t seed);

}  // namespace meshfuse
