#include "schedule/reduction/parts.h"

#include <bit>

#include "base/integer.h"

namespace meshfuse {
namespace {

// Blocks for each multiprocessor that leave none idle for long at the end.
constexpr int64_t kBlocksWanted = 16;
// A block reads this much in about the time that a second kernel takes.
constexpr int64_t kBytesWorthAKernel = int64_t{128} << 10;

// Blocks that loop over rows, as many as run at once.
int64_t parts_beside_rows(const RowShape& columns, const GpuProperties& gpu) {
  const auto cluster =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(columns.rows, kMostColumnsInBlock)));
  // Clusters do not span the groups of about 16 multiprocessors that a GPU is made of.
  const int64_t resident = cluster > 2 ? std::max(gpu.multiprocessors / 16, 1) * 16 / cluster
                                       : gpu.multiprocessors / cluster;
  return std::min(
      {ceil_div(columns.length * columns.rows, kElementsInPart), columns.length, resident});
}

}  // namespace

int64_t kept_bytes_in_block(const GpuProperties& gpu) { return gpu.shared_bytes_per_block - 8192; }

bool column_totals_fit(int64_t row_length, const GpuProperties& gpu) {
  return row_length <= kMostColumnsInBlock * gpu.cluster_blocks;
}

std::optional<int64_t> parts_of_row(const RowUse& use, const GpuProperties& gpu) {
  const auto [rows, length, runs_along_rows] = use.shape;
  if (use.crosses_rows && !use.is_read_twice && column_totals_fit(rows, gpu))
    return parts_beside_rows(use.shape, gpu);

  // Rows that lie side by side are taken a cache line at a time.
  const int64_t together =
      runs_along_rows ? 1 : std::min(rows, ceil_div(kCacheLineBytes, use.element_bytes));
  const int64_t bytes = length * together * use.element_bytes;
  const int64_t on_chip = runs_along_rows || use.is_read_twice ? kept_bytes_in_block(gpu) * 15 / 16
                                                               : kBytesWorthAKernel;
  if (bytes <= on_chip * gpu.cluster_blocks) return std::nullopt;
  const int64_t most = ceil_div(length * together, kElementsInPart);
  if (use.is_read_twice) return most;
  // A block that only streams rows side by side takes a warp's worth of vectors.
  const int64_t blocks =
      runs_along_rows ? rows : ceil_div(rows * use.element_bytes, kWarpSize * kVectorBytes);
  const int64_t wanted = kBlocksWanted * gpu.multiprocessors;
  if (blocks * gpu.cluster_blocks >= wanted) return std::nullopt;
  return std::min(ceil_div(wanted, blocks), most);
}

}  // namespace meshfuse
