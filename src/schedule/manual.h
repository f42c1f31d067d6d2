#pragma once

#include "schedule/schedule.h"

namespace meshfuse {

/// The loop domain that the user wrote for one of the body's values, on local sizes. Axes that it
/// leaves unbound are loops in each thread. Throws if it cannot be obeyed.
Schedule schedule_by_hand(const Body& body, const Graph& graph);

}  // namespace meshfuse
