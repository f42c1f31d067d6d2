#include "schedule/transpose/tiling.h"

#include <algorithm>

#include "base/text.h"

namespace meshfuse {
namespace {

// More would leave too little shared memory for each. The rest are read where they are used.
constexpr size_t kMostStagedLoads = 8;

}  // namespace

std::string Tiling::to_string() const {
  const auto describe = [](const TileAxis& axis) {
    return formatted("{} of {}{}", axis.tile, axis.extent,
                     axis.shifted ? " (shifted to whole sectors)" : "");
  };
  return formatted("tiles of {}, in the {}'s order", join(axes, " x ", describe),
                   follows_input ? "input" : "output");
}

TileView view_of(const Geometry& geometry, const Tiling& tiling, int access) {
  const Geometry::Walk& walk = geometry.walks()[access];
  TileView view;
  std::vector<int> run_dims;
  bool growing = true;
  int64_t tile_step = 0;
  for (size_t place = 0; place < walk.order.size(); ++place) {
    const auto holds = [&](const TileAxis& axis) { return contains(axis.dims, walk.order[place]); };
    const auto axis = std::ranges::find_if(tiling.axes, holds);
    const int id = static_cast<int>(axis - tiling.axes.begin());
    if (axis == tiling.axes.end() || contains(view.rows, id) || contains(view.run, id)) {
      growing = growing && axis != tiling.axes.end();
      continue;
    }
    const bool extends = growing && place + axis->dims.size() <= walk.contiguous &&
                         std::equal(axis->dims.rbegin(), axis->dims.rend(),
                                    walk.order.begin() + static_cast<int64_t>(place));
    if (view.run.empty()) view.consecutive = extends;
    if (extends || view.run.empty()) {
      view.run.insert(view.run.begin(), id);
      view.run_length *= axis->tile;
      run_dims.append_range(axis->dims);
      if (axis->tile != axis->extent || axis->shifted) tile_step = view.run_length;
    } else {
      view.rows.insert(view.rows.begin(), id);
      view.row_count *= axis->tile;
    }
    growing = extends && tile_step == 0;
  }
  view.alignment = std::gcd(geometry.alignment_across(access, run_dims), tile_step);
  return view;
}

int64_t overlap_of(const Geometry& geometry, const Tiling& tiling) {
  const TileView view = view_of(geometry, tiling, geometry.main_store());
  if (view.run.empty() || !tiling.axes[view.run[0]].shifted) return 0;
  const int64_t sector = kSectorBytes / geometry.walks()[geometry.main_store()].element_bytes;
  return ceil_div(sector - std::gcd(sector, view.alignment),
                  view.run_length / tiling.axes[view.run[0]].tile);
}

bool follows_main_store(const Geometry::Walk& walk) {
  return std::is_sorted(walk.order.rbegin(), walk.order.rend());
}

std::vector<int> staged_loads(const Geometry& geometry) {
  const std::vector<Access>& accesses = geometry.body().accesses;
  bool stores_agree = true;
  for (const int access : sequence(accesses.size())) {
    if (accesses[access].is_store && !follows_main_store(geometry.walks()[access]))
      stores_agree = false;
  }
  std::vector<int> staged;
  for (const int access : sequence(accesses.size())) {
    const Geometry::Walk& walk = geometry.walks()[access];
    if (accesses[access].is_store || walk.order.size() < 2 || !walk.can_be_staged) continue;
    if (!stores_agree || !follows_main_store(walk)) staged.push_back(access);
  }
  std::ranges::stable_sort(
      staged, [&](int a, int b) { return geometry.walks()[a].bytes > geometry.walks()[b].bytes; });
  staged.resize(std::min(staged.size(), kMostStagedLoads));
  return staged;
}

}  // namespace meshfuse
