#include "lower/shared_layout.h"

#include "base/gpu.h"
#include "index/division.h"
#include "kernel/kernel.h"

namespace meshfuse {
namespace {

constexpr int kWarpsSampled = 2;

struct Warp {
  std::vector<std::pair<int64_t, int64_t>> cells;
  int width;
  // An element read stands for a vector's worth of such reads.
  int weight;
};

std::vector<Warp> sample_warps(const std::vector<TileUse>& uses, Expr thread, int element_bytes) {
  std::vector<Warp> warps;
  for (const TileUse& use : uses) {
    Evaluation at;
    for (int64_t id = 0; id <= thread.range().high && id < int64_t{kWarpsSampled} * kWarpSize;
         ++id) {
      if (id % kWarpSize == 0)
        warps.push_back({{}, use.width, kVectorBytes / (use.width * element_bytes)});
      at.set(thread, id);
      warps.back().cells.emplace_back(at(use.row), at(use.column));
    }
  }
  return warps;
}

int passes(const SharedLayout& layout, const std::vector<Warp>& warps, int element_bytes) {
  int total = 0;
  std::vector<int64_t> addresses;
  for (const Warp& warp : warps) {
    addresses.clear();
    for (const auto& [row, column] : warp.cells) {
      addresses.push_back(
          (row * layout.pitch + floor_div(row, layout.rows_between_gaps) * layout.gap + column) *
          element_bytes);
    }
    total += warp.weight * shared_memory_passes(addresses, warp.width * element_bytes);
  }
  return total;
}

}  // namespace

Expr SharedLayout::address(Expr row, Expr column) const {
  return row * pitch + row / rows_between_gaps * gap + column;
}

SharedLayout choose_shared_layout(int64_t columns, int element_bytes,
                                  const std::vector<TileUse>& uses, Expr thread) {
  const std::vector<Warp> warps = sample_warps(uses, thread, element_bytes);
  const int64_t vector = kVectorBytes / element_bytes;
  SharedLayout best = {round_up(columns, vector)};
  int fewest = passes(best, warps, element_bytes);
  for (const int64_t gap : {vector, 2 * vector, 3 * vector}) {
    for (int64_t rows = kVectorBytes; rows >= 1; rows /= 2) {
      // Gaps may add half to the tile, and no more.
      if (2 * gap > rows * best.pitch) continue;
      const SharedLayout layout = {best.pitch, rows, gap};
      const int count = passes(layout, warps, element_bytes);
      if (count < fewest) {
        best = layout;
        fewest = count;
      }
    }
  }
  return best;
}

}  // namespace meshfuse
