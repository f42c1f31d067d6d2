#include <algorithm>
#include <bit>
#include <set>

#include "schedule/transpose/transpose.h"

namespace meshfuse {
namespace {

constexpr int64_t kShortestRunBytes = 32;
constexpr int64_t kLargestTileBytes = 64 * 1024;
constexpr int64_t kSmallestTileBytes = 4 * 1024;
// More than this being loaded at once by a multiprocessor only makes an H100's memory less
// efficient. Faster memory takes more.
constexpr int64_t kBytesInFlight = 80 * 1024;
// A block that first reads its piece's row spends less of its time loading.
constexpr int64_t kBytesInFlightWithPieces = 100 * 1024;
// Merging a further dim into a run this long gains nothing.
constexpr int64_t kLongRunBytes = 8 * 1024;
// With this many tiles or fewer along an axis, evening them out is worth a tile size of its own.
constexpr int64_t kFewTiles = 12;
constexpr int64_t kShortExtent = 64;

// The dims of one access's run: those that the tile holds whole, then those that it cuts.
struct RunDims {
  std::vector<int> whole, cut;
};

// Each row of a tile takes whole vectors, gaps may add half, and threads at its edges reach
// further.
bool fits(const Geometry& geometry, const Tiling& tiling, const GpuProperties& gpu) {
  Tiling loaded = tiling;
  for (TileAxis& axis : loaded.axes) axis.tile += axis.shifted ? overlap_of(geometry, tiling) : 0;
  int64_t bytes = 0;
  for (const int load : staged_loads(geometry)) {
    const TileView view = view_of(geometry, loaded, load);
    const int element_bytes = geometry.walks()[load].element_bytes;
    const int64_t lead = view.alignment * element_bytes % kVectorBytes == 0 ? 0 : kVectorBytes;
    bytes += 2 * view.row_count * round_up(view.run_length * element_bytes + lead, kVectorBytes) +
             2 * kMostSpareBytes;
  }
  return bytes <= gpu.shared_bytes_per_block;
}

class CandidateSearch {
 public:
  CandidateSearch(const Geometry& geometry, int crossing, const GpuProperties& gpu)
      : geometry_(geometry),
        crossing_(crossing),
        store_(geometry.main_store()),
        in_flight_(
            (geometry.body().table.pieces() > 1 ? kBytesInFlightWithPieces : kBytesInFlight) *
            std::max(gpu.gigabytes_per_second, GpuProperties().gigabytes_per_second) /
            GpuProperties().gigabytes_per_second) {
    int staged_bytes = 0;
    for (const int load : staged_loads(geometry))
      staged_bytes += geometry.walks()[load].element_bytes;
    int widest = 1;
    for (const Geometry::Walk& walk : geometry.walks()) {
      if (walk.order.size() > 1) widest = std::max(widest, walk.element_bytes);
    }
    point_bytes_ = std::max(staged_bytes, widest);
    // Rows are padded, so leave room.
    most_points_ =
        std::min<int64_t>(kLargestTileBytes, gpu.shared_bytes_per_block / 3) / point_bytes_;
  }

  std::vector<Tiling> run(const GpuProperties& gpu) {
    for (const std::vector<int>& in : prefixes(crossing_)) {
      for (const std::vector<int>& out : prefixes(store_)) add_family(in, out);
    }
    std::erase_if(found_, [&](const Tiling& tiling) { return !fits(geometry_, tiling, gpu); });
    // Small tiles only stay for want of larger ones.
    const int64_t largest = most_of(found_, [&](const Tiling& tiling) { return points(tiling); });
    const int64_t least = std::min(largest / 2, kSmallestTileBytes / point_bytes_);
    std::erase_if(found_, [&](const Tiling& tiling) { return points(tiling) < least; });
    return std::move(found_);
  }

 private:
  static int64_t points(const Tiling& tiling) { return product_of(tiling.axes, &TileAxis::tile); }

  int64_t extent_of(const std::vector<int>& dims) const {
    int64_t extent = 1;
    for (const int dim : dims) extent *= geometry_.dims()[dim].extent;
    return extent;
  }

  // The innermost dims that could form an access's run, innermost first.
  std::vector<std::vector<int>> prefixes(int access) const {
    const Geometry::Walk& walk = geometry_.walks()[access];
    std::vector<std::vector<int>> all = {{walk.order[0]}};
    while (all.size() < walk.contiguous &&
           extent_of(all.back()) * walk.element_bytes < kLongRunBytes) {
      all.push_back(all.back());
      all.back().push_back(walk.order[all.size() - 1]);
    }
    return all;
  }

  // Every dim up to the last that the two runs share must be whole, or one of them would break.
  static RunDims divide(const std::vector<int>& own, const std::vector<int>& other) {
    const auto shared = std::find_first_of(own.rbegin(), own.rend(), other.begin(), other.end());
    return {{own.begin(), shared.base()}, {own.rbegin(), shared}};
  }

  // Tile sizes for the dims that end a run, after `inner` elements that are whole.
  std::set<int64_t> tile_sizes(int access, const RunDims& dims) const {
    if (dims.cut.empty()) return {1};
    const int64_t bytes = geometry_.walks()[access].element_bytes;
    const int64_t inner = extent_of(dims.whole);
    const int64_t extent = extent_of(dims.cut);
    const int64_t unit = kSectorBytes / std::gcd<int64_t>(kSectorBytes, inner * bytes);
    std::vector<int> run = dims.whole;
    run.append_range(dims.cut);
    const bool aligned = geometry_.alignment_across(access, run) * bytes % kVectorBytes == 0;
    // A tile that is fitted to a named size would mean a kernel for each value of it.
    const auto is_named = [&](int dim) { return geometry_.dims()[dim].run_time; };
    const bool fits = extent <= kShortExtent || std::ranges::none_of(dims.cut, is_named);
    std::set<int64_t> sizes;
    for (int64_t size = 1; size * inner <= most_points_; size *= 2) {
      if (size >= extent) {
        sizes.insert(fits ? extent : size);
        // Room to shift a whole row.
        if (fits && !aligned && access == store_) sizes.insert(round_up(extent + unit - 1, unit));
        break;
      }
      if (size * inner * bytes < kShortestRunBytes) continue;
      sizes.insert(size);
      if (size <= unit) continue;
      // Leaves a misaligned load a power of two of vectors.
      if (!aligned && access == crossing_) sizes.insert(size - std::max<int64_t>(unit / 2, 1));
      const int64_t padded = extent + (aligned || access != store_ ? 0 : unit - 1);
      const int64_t tiles = ceil_div(padded, size);
      if (fits && tiles <= kFewTiles) sizes.insert(round_up(ceil_div(padded, tiles), unit));
    }
    if (sizes.empty()) sizes.insert(1);
    return sizes;
  }

  void add_family(const std::vector<int>& in_dims, const std::vector<int>& out_dims) {
    RunDims in = divide(in_dims, out_dims);
    RunDims out = divide(out_dims, in_dims);
    // A shared dim that ends both runs can be cut too.
    if (in.cut.empty() && out.cut.empty() && in.whole.back() == out.whole.back()) {
      out.cut = {out.whole.back()};
      in.whole.pop_back();
      out.whole.pop_back();
    }
    std::set<int> whole(in.whole.begin(), in.whole.end());
    whole.insert_range(out.whole);
    const int64_t whole_points = extent_of({whole.begin(), whole.end()});
    for (const int64_t in_tile : tile_sizes(crossing_, in)) {
      for (const int64_t out_tile : tile_sizes(store_, out)) {
        if (whole_points > most_points_ / in_tile / out_tile) continue;
        Tiling tiling;
        for (const int dim : whole)
          tiling.axes.push_back({{dim}, extent_of({dim}), extent_of({dim})});
        if (!in.cut.empty()) tiling.axes.push_back({in.cut, extent_of(in.cut), in_tile});
        if (!out.cut.empty()) tiling.axes.push_back({out.cut, extent_of(out.cut), out_tile});
        const Tiling stacked = stacked_if_small(tiling);
        for (Tiling each : {tiling, stacked}) {
          std::ranges::sort(each.axes, {}, [](const TileAxis& axis) { return axis.dims.back(); });
          if (is_new(each)) add_with_and_without_shift(std::move(each));
        }
      }
    }
  }

  // Where both runs end too soon to fill a tile, it takes several along the nearest other dim.
  Tiling stacked_if_small(Tiling tiling) const {
    const int64_t times = 4 * kSmallestTileBytes / (points(tiling) * point_bytes_);
    const auto is_unsuited = [](const TileAxis& axis) {
      return axis.tile < axis.extent || axis.tile > 2 * axis.extent;
    };
    if (times < 4 || std::ranges::any_of(tiling.axes, is_unsuited)) return tiling;
    for (const int dim : geometry_.walks()[store_].order) {
      const auto holds = [&](const TileAxis& axis) { return contains(axis.dims, dim); };
      const int64_t extent = extent_of({dim});
      if (extent < times || std::ranges::any_of(tiling.axes, holds)) continue;
      tiling.axes.push_back({{dim}, extent, static_cast<int64_t>(std::bit_floor<uint64_t>(times))});
      break;
    }
    return tiling;
  }

  // Several families can hold one tile, with whole dims merged or not.
  bool is_new(const Tiling& tiling) {
    std::vector<int64_t> key(geometry_.dims().size(), 1);
    for (const TileAxis& axis : tiling.axes) {
      for (const int dim : axis.dims) key[dim] = axis.tile == axis.extent ? 0 : axis.tile;
    }
    return seen_.insert(key).second;
  }

  void add_with_and_without_shift(Tiling tiling) {
    const TileView view = view_of(geometry_, tiling, store_);
    const int64_t sector = kSectorBytes / geometry_.walks()[store_].element_bytes;
    add(tiling);
    if (!view.consecutive || view.alignment % sector == 0 || view.run_length % sector != 0) return;
    tiling.axes[view.run[0]].shifted = true;
    add(std::move(tiling));
  }

  // Deals the tile to threads.
  void add(Tiling tiling) {
    const TileView in = view_of(geometry_, tiling, crossing_);
    const TileView out = view_of(geometry_, tiling, store_);
    const int in_bytes = geometry_.walks()[crossing_].element_bytes;
    const int64_t lanes = kVectorBytes / geometry_.walks()[store_].element_bytes;
    const int64_t bytes = points(tiling) * point_bytes_;
    tiling.threads = bytes <= 8 * 1024 ? 128 : bytes <= 40 * 1024 ? 256 : 512;
    tiling.resident_blocks = static_cast<int>(std::max<int64_t>(2, in_flight_ / bytes));
    const bool whole_vectors = overlap_of(geometry_, tiling) > 0 || out.alignment % lanes == 0;
    const int64_t vectors = ceil_div(out.run_length + (whole_vectors ? 0 : lanes - 1), lanes);
    const bool crosses = in.consecutive && contains(out.rows, in.run.back());
    // A whole vector of rows lets 16 threads share a run with no bank conflict. A word of them does
    // for 8 threads.
    const int64_t together = crosses ? std::gcd(in.alignment, tiling.axes[in.run.back()].tile) : 1;
    const int64_t vector = kVectorBytes / in_bytes;
    const bool wide = out.alignment * geometry_.walks()[store_].element_bytes % kSectorBytes == 0 &&
                      together % vector == 0 && vectors % 16 == 0 &&
                      out.row_count % (2 * vector) == 0 && out.row_count / vector * vectors >= 256;
    tiling.square =
        static_cast<int>(wide ? vector : std::gcd<int64_t>(std::max(1, 4 / in_bytes), together));
    if (vectors % 8 == 0 && out.row_count >= int64_t{4} * tiling.square) tiling.span = 8;
    if (wide) tiling.span = 16;
    found_.push_back(tiling);
    // Following the input only helps where neighbouring tiles share its cache lines, and are
    // few enough to leave the output long runs too.
    const TileAxis& in_axis = tiling.axes[in.run[0]];
    const bool shares_lines =
        in.alignment * in_bytes % kSectorBytes != 0 ||
        in.run_length * in_bytes % kCacheLineBytes != 0 ||
        in.run_length / in_axis.tile * in_axis.extent * in_bytes % kCacheLineBytes != 0;
    tiling.follows_input = true;
    const auto tiles = [&](const TileView& view) {
      return ceil_div(tiling.axes[view.run[0]].extent, tiling.axes[view.run[0]].tile);
    };
    if (shares_lines && tiles(in) > 1 && 2 * tiles(in) <= tiles(out))
      found_.push_back(std::move(tiling));
  }

  const Geometry& geometry_;
  int crossing_;
  int store_;
  int64_t in_flight_;
  int64_t point_bytes_;
  int64_t most_points_;
  std::set<std::vector<int64_t>> seen_;
  std::vector<Tiling> found_;
};

}  // namespace

std::vector<Tiling> candidate_tilings(const Geometry& geometry, int crossing,
                                      const GpuProperties& gpu) {
  return CandidateSearch(geometry, crossing, gpu).run(gpu);
}

}  // namespace meshfuse
