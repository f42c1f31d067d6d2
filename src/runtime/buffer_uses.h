#pragma once

#include "runtime/driver.h"

namespace meshfuse {

struct BufferUses {
  std::set<BufferId> reads, writes;
};

/// What peers do with a window counts as a write when its meeting opens, or a read when it closes.
BufferUses uses_of(const RankPlan::Step& step);

}  // namespace meshfuse
