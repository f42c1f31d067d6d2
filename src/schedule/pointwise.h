#pragma once

#include "schedule/geometry.h"
#include "schedule/schedule.h"

namespace meshfuse {

/// One stage that walks the main store in order, a vector at a time.
Schedule schedule_pointwise(const Geometry& geometry, const GpuProperties& gpu);

}  // namespace meshfuse
