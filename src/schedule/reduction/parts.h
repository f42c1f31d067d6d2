#pragma once

#include "access/row_shape.h"
#include "base/gpu.h"

// Into how many parts rows are cut: a choice that all ranks make alike, before any kernel is
// formed.
namespace meshfuse {

/// What a program does with rows of one shape.
struct RowUse {
  RowShape shape;
  /// What is read from memory for each of their elements, and the narrowest type of that.
  int element_bytes = 1, narrowest_bytes = 1;
  /// Whether a reduction of them needs an earlier one's result.
  bool is_read_twice = false;
  /// Whether their elements may be needed once more after the last total.
  bool is_normalized = false;
  /// Whether they are the columns of other rows that are reduced, and so can share that kernel.
  bool crosses_rows = false;
};

/// None if a block or a cluster is to take a whole row.
std::optional<int64_t> parts_of_row(const RowUse& use, const GpuProperties& gpu);

/// Whether a block or cluster has registers for a total of each column of rows this long.
bool column_totals_fit(int64_t row_length, const GpuProperties& gpu);

/// The most columns whose totals one block keeps.
inline constexpr int64_t kMostColumnsInBlock = 12288;
/// A part that is read twice has at most this many, so that a block keeps it in registers.
inline constexpr int64_t kElementsInPart = 16384;

/// The most bytes of its rows that one block keeps in shared memory.
int64_t kept_bytes_in_block(const GpuProperties& gpu);

/// How many blocks that keep column totals share a multiprocessor.
int64_t blocks_with_columns(int64_t row_length);

}  // namespace meshfuse
