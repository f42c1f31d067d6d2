#pragma once

#include "base/gpu.h"
#include "schedule/loop_domain.h"

namespace meshfuse {

/// What a thread holds at once. Blocks with less end faster than a GPU can start them.
inline constexpr int64_t kElementsInThread = 32;

/// How a body that reduces runs through memory: what its schedule is chosen from. Where the task's
/// order is fixed, nothing here depends on an address.
struct RowGeometry {
  RowGeometry(const Body& reducing, const Task& task);

  const Body& body;
  /// With the axes below.
  LoopDomain domain;
  /// The role of the axes along which memory runs.
  Role inner = Role::Along;
  /// All the axes of each role as one. The inner role's counts vectors.
  ByRole<AxisId> axes;
  /// The elements of a vector.
  AxisId lane;
  int64_t lanes = 1;
  /// The narrowest element among the accesses that run along those lanes.
  int narrowest_bytes = kVectorBytes;
  /// The extents of `axes`, the one across for all pieces together.
  ByRole<int64_t> extents;
  /// How many times the work runs through a row.
  int passes = 0;
  /// The loads that run through the whole space, and can be fetched before they are needed.
  std::vector<int> keepable;
  /// The bytes that those take for each element.
  int kept_bytes = 0;
  /// One total of every reduction.
  int total_bytes = 0;
  /// Whether the innermost axes end within a vector.
  bool is_ragged = false;
  bool is_aligned_by_row = false;
  /// Whether the parts take a row's elements in turn, and are within `axes.across`.
  bool has_parts_abreast = false;
  /// Whether rows that lie side by side are short enough for registers.
  bool is_held_side_by_side = false;
  /// Where only a few lie side by side: the threads for them, some of which may idle.
  int64_t run_threads = kMostThreads;
};

}  // namespace meshfuse
