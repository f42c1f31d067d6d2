#pragma once

#include <memory>
#include <vector>

#include "schedule/schedule.h"

namespace meshfuse {

/// A body with its schedule, on a range of a kernel's blocks.
struct Section {
  std::unique_ptr<Body> body;
  Schedule schedule;
};

/// Picks a scheduler for each task. Those that need no shared memory go in one kernel, and a task
/// with long stretches of a resize op is cut into a section for each.
std::vector<std::vector<Section>> schedule_kernels(const Frame& frame,
                                                   const std::vector<Task>& tasks,
                                                   const Stored& stored, const GpuProperties& gpu);

/// Where a kernel's hand schedule was written, as the start of an error message; else nothing.
std::string hand_schedule_context(const Body& body, const Graph& graph);

}  // namespace meshfuse
