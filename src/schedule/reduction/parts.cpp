#include "schedule/reduction/parts.h"

#include <bit>

#include "base/integer.h"

namespace meshfuse {
namespace {

// A part that is read twice stays in a block's registers.
constexpr int64_t kElementsInPart = 16384;
// Blocks for each multiprocessor that leave none idle for long at the end.
constexpr int64_t kBlocksWanted = 16;
// A block reads this much in about the time that a second kernel takes.
constexpr int64_t kBytesWorthAKernel = int64_t{128} << 10;

// Blocks that loop over rows, as many as run at once.
int64_t parts_beside_rows(const RowShape& columns, const GpuProperties& gpu) {
  const auto cluster =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(columns.rows, kMostColumnsInBlock)));
  // Clusters do not span the groups of about 16 multiprocessors that a GPU is made of.
  const int64_t resident =
      cluster > 1 ? std::max(gpu.multiprocessors / 16, 1) * 16 / cluster
                  : gpu.multiprocessors * std::clamp<int64_t>(8192 / columns.rows, 1, 4);
  return std::clamp<int64_t>(columns.length * std::min<int64_t>(columns.rows, 2048) / 2048, 1,
                             resident);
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
  const int64_t tiles = ceil_div(rows, together);
  const int64_t bytes = length * together * use.element_bytes;
  const int64_t on_chip = runs_along_rows || use.is_read_twice ? kept_bytes_in_block(gpu) * 15 / 16
                                                               : kBytesWorthAKernel;
  if (bytes <= on_chip * gpu.cluster_blocks) return std::nullopt;
  const int64_t most = ceil_div(length * together, kElementsInPart);
  if (use.is_read_twice) return most;
  const int64_t wanted = kBlocksWanted * gpu.multiprocessors;
  if (tiles * gpu.cluster_blocks >= wanted) return std::nullopt;
  return std::min(ceil_div(wanted, tiles), most);
}

}  // namespace meshfuse
