#include "schedule/reduction/parts.h"

#include "base/integer.h"

namespace meshfuse {
namespace {

// Blocks for each multiprocessor that leave none idle for long at the end.
constexpr int64_t kBlocksWanted = 16;
// A block reads this much in about the time that a second kernel takes.
constexpr int64_t kBytesWorthAKernel = int64_t{128} << 10;
// In a longer row, parts that stay in registers beat shared memory for totals of several passes.
constexpr int64_t kBytesWorthParts = int64_t{48} << 10;
// Side by side, a part's totals are to be little beside its rows, and kept rows to fill 64 KB.
constexpr int64_t kRowsInPart = 512;

// Elements of a row that are this many apart lie alike in their vectors.
int64_t period_of(const RowUse& use) {
  return kVectorBytes / std::gcd<int64_t>(use.shape.abreast * use.narrowest_bytes, kVectorBytes);
}

// Blocks that loop over rows, as many as run at once.
int64_t parts_beside_rows(const RowUse& use, const GpuProperties& gpu) {
  const RowShape& columns = use.shape;
  const int64_t cluster = power_of_two_from(ceil_div(columns.rows, kMostColumnsInBlock));
  // Larger clusters leave some multiprocessors out, as each must lie within one group of them.
  const int64_t resident =
      gpu.multiprocessors * blocks_with_columns(columns.rows) * (cluster > 2 ? 7 : 8) / 8 / cluster;
  const int64_t parts = std::min(
      {ceil_div(columns.length * columns.rows, kElementsInPart), columns.length, resident});
  return parts < period_of(use) ? parts : parts / period_of(use) * period_of(use);
}

std::optional<int64_t> parts_side_by_side(const RowUse& use, const GpuProperties& gpu) {
  const auto [rows, length, abreast] = use.shape;
  // A block takes at least a cache line of rows.
  const int64_t line = std::min<int64_t>(rows * use.element_bytes, kCacheLineBytes);
  const int64_t most = ceil_div(length * line, kRowsInPart * kCacheLineBytes);
  const auto aligned = [&](int64_t parts) {
    const int64_t more = round_up(parts, period_of(use));
    return use.narrowest_bytes < 4 && more <= 2 * most ? more : parts;
  };
  if (use.is_read_twice)
    return most <= 2 * gpu.cluster_blocks ? std::nullopt : std::optional(aligned(most));
  const int64_t blocks = ceil_div(rows * use.element_bytes, int64_t{kWarpSize} * kVectorBytes);
  const int64_t parts = std::min(ceil_div(kBlocksWanted * gpu.multiprocessors, blocks), most);
  const bool is_small =
      length * line <= kBytesWorthAKernel * gpu.cluster_blocks &&
      length * rows * use.element_bytes <= 2 * kBytesWorthAKernel * gpu.multiprocessors;
  return is_small || parts == 1 ? std::nullopt : std::optional(aligned(parts));
}

}  // namespace

int64_t kept_bytes_in_block(const GpuProperties& gpu) { return gpu.shared_bytes_per_block - 8192; }

int64_t blocks_with_columns(int64_t row_length) { return row_length <= 3072 ? 2 : 1; }

bool column_totals_fit(int64_t row_length, const GpuProperties& gpu) {
  return row_length <= kMostColumnsInBlock * gpu.cluster_blocks;
}

std::optional<int64_t> parts_of_row(const RowUse& use, const GpuProperties& gpu) {
  const auto [rows, length, abreast] = use.shape;
  if (use.crosses_rows && !use.is_read_twice && column_totals_fit(rows, gpu))
    return parts_beside_rows(use, gpu);

  if (abreast > 1) return parts_side_by_side(use, gpu);

  // Threads round a block's share up a little.
  const int64_t kept = kept_bytes_in_block(gpu) * 15 / 16 * gpu.cluster_blocks;
  const int64_t bytes = length * use.element_bytes;
  const bool prefers_parts = use.is_read_twice && !use.is_normalized &&
                             rows * bytes >= kBytesWorthAKernel * gpu.multiprocessors;
  if (bytes <= (prefers_parts ? kBytesWorthParts : kept)) return std::nullopt;
  if (use.is_read_twice) return ceil_div(length, kElementsInPart / 2);
  const int64_t wanted = kBlocksWanted * gpu.multiprocessors;
  if (rows * gpu.cluster_blocks >= wanted) return std::nullopt;
  return std::min(ceil_div(wanted, rows), ceil_div(length, kElementsInPart));
}

}  // namespace meshfuse
