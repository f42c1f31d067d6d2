#pragma once

#include "schedule/schedule.h"

namespace meshfuse {

/// If the user has scheduled what a node reduces: over how many blocks that spreads each row.
std::optional<int64_t> blocks_along_rows(const Node& reduction, const Graph& graph);

/// The loop domain that the user wrote for one of the body's values, on local sizes. Axes that it
/// leaves unbound are loops in each thread. Throws if it cannot be obeyed.
Schedule schedule_by_hand(const Body& body, const Graph& graph);

}  // namespace meshfuse
