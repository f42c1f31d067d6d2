#pragma once

#include "schedule/transpose/tiling.h"

// Schedules for kernels whose accesses disagree on the order of the axes.
namespace meshfuse {

/// The largest access that crosses the main store's order so that a tile is worth having.
std::optional<int> access_needing_tiles(const Geometry& geometry);

/// Tilings in which both the main store and `crossing` have long runs.
std::vector<Tiling> candidate_tilings(const Geometry& geometry, int crossing,
                                      const GpuProperties& gpu);

/// The terms of the cost model: amounts that a tiling's time is linear in.
std::vector<double> cost_terms(const Geometry& geometry, int crossing, const Tiling& tiling,
                               const GpuProperties& gpu);

/// The time that the cost model predicts, as a multiple of the memory floor.
double predicted_time(const Geometry& geometry, int crossing, const Tiling& tiling,
                      const GpuProperties& gpu);

/// The candidate that the cost model likes best.
Tiling choose_tiling(const Geometry& geometry, int crossing, const GpuProperties& gpu);

/// Each staged load is copied to shared memory in its own order. Then the stores are computed, a
/// stage for each order that they have.
Schedule schedule_transpose(const Geometry& geometry, int crossing, const Tiling& tiling);

}  // namespace meshfuse
