#pragma once

#include "schedule/geometry.h"
#include "schedule/schedule.h"

namespace meshfuse {

/// The bytes to which a misaligned row of this length is worth aligning.
int64_t row_alignment(int64_t row_bytes);

/// The block size for a body that is alone in its kernel.
int pointwise_threads(const Geometry& geometry, const GpuProperties& gpu);

/// One stage that walks the main store in order, a vector at a time.
Schedule schedule_pointwise(const Geometry& geometry, int threads, const GpuProperties& gpu);

}  // namespace meshfuse
