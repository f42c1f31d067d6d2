#pragma once

#include "runtime/driver.h"

namespace meshfuse {

struct BufferUses {
  std::set<BufferId> reads, writes;
};

/// What peers do with a window counts as a write when its meeting opens, or a read when it closes.
/// What runs on the second stream counts at its Mark too.
BufferUses uses_of(const std::vector<RankPlan::Step>& steps, size_t position);

/// The positions of the Fork and the Join that belong to a Mark.
std::pair<size_t, size_t> forked_after(const std::vector<RankPlan::Step>& steps, size_t mark);

}  // namespace meshfuse
