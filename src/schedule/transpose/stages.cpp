#include <algorithm>
#include <utility>

#include "schedule/transpose/transpose.h"

namespace meshfuse {
namespace {

// An aligned run this long uses memory as well as a tile would.
constexpr int64_t kRunBytesWithoutTile = 256;

class StageBuilder {
 public:
  StageBuilder(const Geometry& geometry, int crossing, const Tiling& tiling)
      : geometry_(geometry),
        tiling_(tiling),
        crossing_(view_of(geometry, tiling, crossing)),
        overlap_(overlap_of(geometry, tiling)),
        tiled_(geometry.domain()) {
    // Each dim, or the tile axis that it ends, takes its place in the main store's order.
    std::vector<AxisId> blocks;
    std::vector<AxisId> across;
    for (const Geometry::Dim& dim : geometry.dims()) blocks.push_back(dim.axis);
    for (const TileAxis& axis : tiling.axes) {
      std::vector<AxisId> parts;
      for (const int dim : axis.dims) parts.push_back(std::exchange(blocks[dim], -1));
      const LoopDomain::Parts split =
          tiled_.split(tiled_.merge(parts), axis.tile, axis.shifted ? overlap_ : 0);
      blocks[axis.dims.back()] = split.outer;
      across.push_back(split.outer);
      within_.push_back(split.inner);
    }
    std::vector<int> fastest = {crossing_.run[0],
                                view_of(geometry, tiling, geometry.main_store()).run[0]};
    if (tiling.follows_input) std::swap(fastest[0], fastest[1]);
    for (const int axis : fastest) {
      std::erase(blocks, across[axis]);
      blocks.push_back(across[axis]);
    }
    // Tiles that share cache lines must run together.
    for (const int dim : sequence(geometry.dims().size())) {
      const auto is_near = [&](int access) {
        const Geometry::Walk& walk = geometry.walks()[access];
        return walk.strides[dim] != 0 &&
               std::abs(walk.strides[dim]) * walk.element_bytes <= kCacheLineBytes;
      };
      const AxisId axis = geometry.dims()[dim].axis;
      if ((is_near(crossing) || is_near(geometry.main_store())) && std::erase(blocks, axis) > 0)
        blocks.push_back(axis);
    }
    for (const AxisId axis : blocks) {
      if (axis >= 0) tiled_.bind(axis, Binding::Block);
    }
  }

  AxisId shared_axes() const { return tiled_.axis_count(); }

  Stage fetch(int load) const {
    TileView view = view_of(geometry_, tiling_, load);
    LoopDomain loop = tiled_;
    std::vector<AxisId> axes = within_;
    for (const int axis : sequence(axes.size())) {
      if (!contains(view.rows, axis) && !contains(view.run, axis)) {
        loop.ignore(axes[axis]);
        continue;
      }
      if (tiling_.axes[axis].shifted) axes[axis] = loop.widen(axes[axis], overlap_);
    }
    // Rows lie in the order in which the main store reads them.
    std::ranges::sort(view.rows);
    const AxisId row = loop.merge(picked(axes, view.rows));
    AxisId column = loop.merge(picked(axes, view.run));
    const Geometry::Walk& walk = geometry_.walks()[load];
    if (walk.strides[walk.order[0]] < 0) column = loop.reverse(column);
    const int64_t lanes = view.consecutive ? kVectorBytes / walk.element_bytes : 1;
    // The loops cannot start from an id, since they say which id to read.
    if (address(load).atoms(AtomKind::Lookup).empty())
      column = loop.align(column, address(load), lanes);
    const LoopDomain::Parts vectors = loop.split(column, lanes);
    spread(loop, {row, vectors.outer});
    loop.bind(vectors.inner, Binding::Vector);
    return {loop, {load}, Stage::Tile{row, column}};
  }

  Stage compute(const std::vector<int>& stores) const {
    TileView view = view_of(geometry_, tiling_, stores[0]);
    int narrowest = kVectorBytes;
    for (const int store : stores)
      narrowest = std::min(narrowest, geometry_.walks()[store].element_bytes);
    const std::vector<int> staged = staged_loads(geometry_);
    for (const int access : sequence(geometry_.walks().size())) {
      const Geometry::Walk& walk = geometry_.walks()[access];
      const bool direct = !geometry_.body().accesses[access].is_store && !contains(staged, access);
      if (direct && !geometry_.stores_to_peers() && walk.contiguous > 0 &&
          walk.order[0] == geometry_.walks()[stores[0]].order[0])
        narrowest = std::min(narrowest, walk.element_bytes);
    }
    const int64_t lanes = view.consecutive ? kVectorBytes / narrowest : 1;
    LoopDomain loop = tiled_;
    AxisId run = loop.merge(picked(within_, view.run));
    // Rows go in the crossing access's order, so that neighbouring rows are neighbours there.
    std::vector<int> rows = crossing_.rows;
    rows.append_range(crossing_.run);
    for (const int axis : view.rows) {
      if (!contains(rows, axis)) rows.insert(rows.begin(), axis);
    }
    for (const int axis : view.run) std::erase(rows, axis);
    const AxisId row = loop.merge(picked(within_, rows));

    const int element_bytes = geometry_.walks()[stores[0]].element_bytes;
    const int64_t width = std::min<int64_t>(lanes, kVectorBytes / element_bytes);
    if (stores[0] == geometry_.main_store() && overlap_ > 0) {
      run = loop.shift(run, address(stores[0]), kSectorBytes / element_bytes);
    } else {
      run = loop.align(run, address(stores[0]), width);
    }
    const LoopDomain::Parts vectors = loop.split(run, lanes);
    const LoopDomain::Parts squares = loop.split(row, tiling_.square);
    if (tiling_.span > 0) {
      const LoopDomain::Parts across = loop.split(vectors.outer, tiling_.span);
      const LoopDomain::Parts down = loop.split(squares.outer, kWarpSize / tiling_.span);
      spread(loop, {down.outer, across.outer, down.inner, across.inner});
    } else {
      spread(loop, {squares.outer, vectors.outer});
    }
    loop.bind(squares.inner, Binding::Vector);
    loop.bind(vectors.inner, Binding::Vector);
    return {loop, stores};
  }

 private:
  Expr address(int access) const { return geometry_.body().accesses[access].address; }

  // Deals the points of `axes` to the threads in turn.
  void spread(LoopDomain& loop, const std::vector<AxisId>& axes) const {
    const LoopDomain::Parts parts = loop.split(loop.merge(axes), tiling_.threads);
    loop.bind(parts.outer, Binding::Unroll);
    loop.bind(parts.inner, Binding::Thread);
  }

  const Geometry& geometry_;
  const Tiling& tiling_;
  TileView crossing_;
  int64_t overlap_;
  LoopDomain tiled_;
  // For each tile axis, its part within the tile.
  std::vector<AxisId> within_;
};

bool gains_from_tile(const Geometry& geometry, int access) {
  const Geometry::Walk& walk = geometry.walks()[access];
  const int inner = static_cast<int>(geometry.dims().size()) - 1;
  // With a sector for each element, no order of reading is better than another.
  if (std::abs(walk.strides[walk.order[0]]) * walk.element_bytes >= kSectorBytes) return false;
  if (walk.order[0] != inner ||
      geometry.dims()[inner].extent * walk.element_bytes < kRunBytesWithoutTile)
    return true;
  const auto aligned = [&](int id) {
    return geometry.alignment_across(id, {inner}) * geometry.walks()[id].element_bytes %
               kVectorBytes ==
           0;
  };
  return !aligned(access) || !aligned(geometry.main_store());
}

}  // namespace

std::optional<int> access_needing_tiles(const Geometry& geometry) {
  if (geometry.body().scatters) return std::nullopt;
  std::optional<int> largest;
  for (const int access : sequence(geometry.walks().size())) {
    const Geometry::Walk& walk = geometry.walks()[access];
    if (follows_main_store(walk) || !walk.can_be_staged || !gains_from_tile(geometry, access))
      continue;
    if (!largest || walk.bytes > geometry.walks()[*largest].bytes) largest = access;
  }
  return largest;
}

Schedule schedule_transpose(const Geometry& geometry, int crossing, const Tiling& tiling) {
  const StageBuilder builder(geometry, crossing, tiling);
  Schedule schedule = {"transpose", {}, builder.shared_axes()};
  schedule.resident_blocks = tiling.resident_blocks;
  for (const int load : staged_loads(geometry)) schedule.stages.push_back(builder.fetch(load));

  std::vector<std::vector<int>> by_order = {{geometry.main_store()}};
  for (const int access : sequence(geometry.walks().size())) {
    if (!geometry.body().accesses[access].is_store || access == geometry.main_store()) continue;
    const auto group = std::ranges::find_if(by_order, [&](const std::vector<int>& stores) {
      return geometry.walks()[stores[0]].order == geometry.walks()[access].order;
    });
    (group == by_order.end() ? by_order.emplace_back() : *group).push_back(access);
  }
  for (const std::vector<int>& stores : by_order)
    schedule.stages.push_back(builder.compute(stores));

  schedule.reason = "the accesses disagree on an order: " + tiling.to_string();
  return schedule;
}

}  // namespace meshfuse
