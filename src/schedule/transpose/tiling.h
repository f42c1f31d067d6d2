#pragma once

#include <string>
#include <vector>

#include "schedule/geometry.h"
#include "schedule/schedule.h"

// The shape of a transpose's tile.
namespace meshfuse {

/// Dims that are merged, and then cut into tiles.
struct TileAxis {
  /// Outermost first.
  std::vector<int> dims;
  int64_t extent;
  int64_t tile;
  /// Whether each row of the main store moves the tile's edges along this axis back to a sector
  /// boundary. Only the outermost axis of that store's run can be shifted.
  bool shifted = false;
};

struct Tiling {
  /// In the order of the main store, outermost first.
  std::vector<TileAxis> axes;
  int threads = 256;
  /// Rows that a thread takes together, so as to read shared memory a word or more at a time.
  int square = 1;
  /// Vectors of one row that neighbouring threads store. With 0 they run on through the row.
  int span = 0;
  /// Whether neighbouring blocks read adjacent input, rather than write adjacent output.
  bool follows_input = false;
  /// The most blocks to run at once on a multiprocessor.
  int resident_blocks = 0;

  std::string to_string() const;
};

/// How one access sees a tile: as rows, each a run of consecutive addresses.
struct TileView {
  /// Tile axes, outermost first. Those that the access does not move along are in neither.
  std::vector<int> rows, run;
  int64_t row_count = 1;
  int64_t run_length = 1;
  /// A number that divides the address at which each row starts.
  int64_t alignment = 1;
  /// False if the run is strided.
  bool consecutive = false;
};

TileView view_of(const Geometry& geometry, const Tiling& tiling, int access);

/// The indices by which a shifted tile reaches back along the outermost axis of the store's run.
int64_t overlap_of(const Geometry& geometry, const Tiling& tiling);

/// Whether an access walks the dims that it moves along in the main store's order.
bool follows_main_store(const Geometry::Walk& walk);

/// The loads that go through shared memory.
std::vector<int> staged_loads(const Geometry& geometry);

}  // namespace meshfuse
