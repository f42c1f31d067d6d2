#pragma once

#include "schedule/schedule.h"

// A segment sum uses no atomics. Each thread owns some slots, reads the ids of its part in order,
// and adds the terms that are its own.
namespace meshfuse {

/// Into how many parts, each with slots of its own, this many ids are cut.
int64_t parts_of_ids(int64_t ids, int64_t slots);

/// Narrows a segment sum's task to one slot for each owner.
void deal_slots(Task& task, const Graph& graph);

Schedule schedule_segments(const Body& body, const Task& task);

}  // namespace meshfuse
