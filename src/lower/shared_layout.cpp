#include "lower/shared_layout.h"

#include <algorithm>

#include "base/gpu.h"
#include "kernel/kernel.h"

namespace meshfuse {
namespace {

constexpr int kWarpsSampled = 2;
// Keeps the addresses of threads ahead of the tile positive, in the same banks.
constexpr int64_t kFarIn = int64_t{1} << 30;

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
      addresses.push_back(kFarIn + layout.address(row, column) * element_bytes);
    }
    total += warp.weight * shared_memory_passes(addresses, warp.width * element_bytes);
  }
  return total;
}

}  // namespace

SharedLayout choose_shared_layout(int64_t columns, int element_bytes,
                                  const std::vector<TileUse>& uses, Expr thread) {
  const std::vector<Warp> warps = sample_warps(uses, thread, element_bytes);
  const int64_t vector = kVectorBytes / element_bytes;
  const int64_t pitch = round_up(columns, vector);
  std::vector<SharedLayout> layouts = {{pitch}};
  for (const int64_t gap : {vector, 2 * vector, 3 * vector}) {
    // Gaps may add half to the tile, and no more.
    for (int64_t rows = kVectorBytes; rows * pitch >= 2 * gap; rows /= 2)
      layouts.push_back({pitch, gap, rows});
    for (const Warp& warp : warps) {
      const int64_t step = warp.cells[1].second - warp.cells[0].second;
      if (step % vector == 0 && step >= 2 * gap)
        layouts.push_back({pitch + (pitch - 1) / step * gap, gap, 0, step});
    }
  }
  std::vector<int> counts;
  for (const SharedLayout& layout : layouts) counts.push_back(passes(layout, warps, element_bytes));
  return layouts[std::ranges::min_element(counts) - counts.begin()];
}

}  // namespace meshfuse
