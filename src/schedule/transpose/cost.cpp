// The cost model: a tiling's time is a weighted sum of terms. tools/fit_tilings.py fits the
// weights.
#include <algorithm>
#include <cmath>

#include "schedule/transpose/transpose.h"

namespace meshfuse {
namespace {

// In the order of `cost_terms`.
constexpr double kWeights[] = {1, 4,      3,     0.5, 0.5,   0.09, 0.15, 0,  20,   90, 0.02,
                               0, 0.0035, 0.006, 0,   0.039, 0,    0.02, 30, 0.18, 1};

// About how many bytes of tiles are in progress at once, and how many the L2 cache keeps.
constexpr double kWindowBytes = 12e6;
constexpr double kCachedBytes = 16e6;

double ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

// One access's side of a tile.
struct TileSide {
  TileSide(const Geometry& geometry, const Tiling& tiling, int access)
      : view(view_of(geometry, tiling, access)),
        element_bytes(geometry.walks()[access].element_bytes) {
    const TileAxis& axis = tiling.axes[view.run[0]];
    tiles = static_cast<double>(ceil_div(axis.extent, axis.tile));
    whole_run_bytes =
        ratio(view.run_length * element_bytes, axis.tile) * static_cast<double>(axis.extent);
    run_bytes = whole_run_bytes / tiles;
    for (const int id : view.rows) row_dims += static_cast<double>(tiling.axes[id].dims.size());
  }

  // The share of rows that do not start on a boundary of `bytes`.
  double misaligned(int64_t bytes) const {
    return 1 - ratio(std::gcd(view.alignment * element_bytes, bytes), bytes);
  }

  // Vectors that the threads step through, idle ones included.
  double slots(double rows, bool aligned, int threads) const {
    const int64_t vectors =
        ceil_div(view.run_length * element_bytes + (aligned ? 0 : kVectorBytes - element_bytes),
                 kVectorBytes);
    // Unless a round of the threads covers whole rows, each round works out its indices anew.
    const double effort = rows > 1 && threads % vectors != 0 ? 1.5 : 1;
    return std::ceil(rows * static_cast<double>(vectors) / threads) * threads * effort;
  }

  TileView view;
  int64_t element_bytes;
  // Along the outermost axis of the run.
  double tiles;
  double whole_run_bytes, run_bytes;
  double row_dims = 0;
};

}  // namespace

std::vector<double> cost_terms(const Geometry& geometry, int crossing, const Tiling& tiling,
                               const GpuProperties& gpu) {
  const TileSide in(geometry, tiling, crossing);
  const TileSide out(geometry, tiling, geometry.main_store());
  const int64_t overlap = overlap_of(geometry, tiling);

  // Points in a tile on average, and how many times over they are loaded.
  double points = 1;
  double reloads = 1;
  double widening = 1;
  for (const TileAxis& axis : tiling.axes) {
    points *= ratio(axis.extent, ceil_div(axis.extent + (axis.shifted ? overlap : 0), axis.tile));
    if (axis.shifted) widening = ratio(axis.tile + overlap, axis.tile);
    if (axis.shifted && axis.tile < axis.extent) reloads = widening;
  }
  const double tile_bytes =
      points * static_cast<double>(std::max(in.element_bytes, out.element_bytes));

  // Blocks that run together lengthen each other's runs, first on the side that they follow.
  const TileSide& followed = tiling.follows_input ? in : out;
  const double window = kWindowBytes / tile_bytes;
  const auto joint_run = [&](const TileSide& side) {
    const bool leads = &side == &followed || in.view.run[0] == out.view.run[0];
    return side.run_bytes * std::clamp(leads ? window : window / followed.tiles, 1.0, side.tiles);
  };
  // What a tile reads beyond its run is wasted unless its neighbour comes while that is cached.
  const double forgotten = std::min(1.0, followed.tiles * tile_bytes / kCachedBytes);
  const bool cuts_lines = std::fmod(in.whole_run_bytes, kCacheLineBytes) > 0 ||
                          std::fmod(in.run_bytes, kCacheLineBytes) > 0;
  const double spill = in.misaligned(kSectorBytes) * kSectorBytes +
                       (cuts_lines ? kCacheLineBytes - kSectorBytes : 0);
  const double wasted = tiling.follows_input ? reloads - 1
                        : in.tiles > 1       ? spill / in.run_bytes
                                             : 0;
  const double broken_sectors =
      out.misaligned(kSectorBytes) / (overlap > 0 ? out.whole_run_bytes : out.run_bytes);

  // Work for each 16 bytes moved.
  const bool in_aligned = in.misaligned(kVectorBytes) == 0;
  const bool out_aligned = overlap > 0 || out.misaligned(kVectorBytes) == 0;
  const double fetches =
      in.slots(static_cast<double>(in.view.row_count) * widening, in_aligned, tiling.threads) *
      kVectorBytes / tile_bytes;
  const double stores =
      out.slots(ratio(out.view.row_count, tiling.square), out_aligned, tiling.threads) *
      tiling.square * kVectorBytes / tile_bytes;
  const double gathers =
      stores * kVectorBytes / static_cast<double>(out.element_bytes * tiling.square) / 8;
  const double divisions =
      gathers * (static_cast<double>(out.view.run.size()) - 1 + (in_aligned ? 0 : in.row_dims));
  const double varies = out.misaligned(kVectorBytes) > 0 || tiling.span == 0 ? 1 : 0;
  const double work = (fetches + stores + gathers + divisions * varies) / 10;

  // To a power of four, so that sizes that are near each other get one kernel.
  const double rough_points = std::exp2(2 * std::round(std::log2(geometry.points()) / 2));

  return {1, 1 / in.run_bytes, 1 / out.run_bytes, 1 / joint_run(in), 1 / joint_run(out),
          reloads * (1 + in.misaligned(kSectorBytes) * kSectorBytes / in.run_bytes) - 1,
          wasted * forgotten, spill / in.whole_run_bytes, broken_sectors,
          tiling.follows_input ? broken_sectors * forgotten : 0, fetches, stores, gathers,
          // Bank conflicts.
          tiling.span == 0 && out.view.row_count > 1 ? gathers : 0, divisions * varies,
          // Vectors that are stored a lane at a time.
          out_aligned ? 0 : stores / static_cast<double>(out.element_bytes),
          fetches * in.row_dims + stores * out.row_dims, work * work, 1 / tile_bytes,
          std::pow(tile_bytes / gpu.shared_bytes_per_multiprocessor, 2),
          // Too few blocks to fill the GPU.
          std::max(0.0, gpu.multiprocessors * points / rough_points - 0.25)};
}

double predicted_time(const Geometry& geometry, int crossing, const Tiling& tiling,
                      const GpuProperties& gpu) {
  const std::vector<double> terms = cost_terms(geometry, crossing, tiling, gpu);
  MF_ASSERT(terms.size() == std::size(kWeights));
  return std::inner_product(terms.begin(), terms.end(), std::begin(kWeights), 0.0);
}

Tiling choose_tiling(const Geometry& geometry, int crossing, const GpuProperties& gpu) {
  std::optional<Tiling> best;
  double least = 0;
  for (const Tiling& tiling : candidate_tilings(geometry, crossing, gpu)) {
    double cost = predicted_time(geometry, crossing, tiling, gpu);
    // No cache joins short runs on their way to a peer.
    if (geometry.stores_to_peers())
      cost *= std::max(
          1.0, kCacheLineBytes / TileSide(geometry, tiling, geometry.main_store()).run_bytes);
    if (!best || cost < least) {
      best = tiling;
      least = cost;
    }
  }
  MF_ASSERT(best.has_value());
  return *best;
}

}  // namespace meshfuse
