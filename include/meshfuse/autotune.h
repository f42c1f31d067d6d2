// Pencil decompositions, and the search for the fastest.
#pragma once

#include <array>

#include "meshfuse/program.h"

namespace meshfuse {

/// Ranks in rows and columns.
using Grid = std::array<int, 2>;

/// Every grid of so many ranks, the squarest first.
std::vector<Grid> grids_of(int ranks);

/// The X, Y and Z pencils of a 3-D array, on a mesh (row, column). Each holds its dimension whole,
/// and stores it innermost.
std::array<Layout, 3> pencil_layouts(const Grid& grid);

/// The transposes X to Y, Y to Z, Z to Y and Y to X, each from input `a` to output `b`.
std::vector<Fusion> pencil_cycle(const Shape& shape, DType type, const Grid& grid);

struct Trial {
  Grid grid;
  std::string transport;
  double microseconds;
};

struct AutotuneOptions {
  /// By default, all that the world's size allows.
  std::vector<Grid> grids{};
  /// By default, all that its ranks can use.
  std::vector<std::string> transports{};
};

/// Times the fusions that `work` gives for each grid, on each transport, with seeded inputs. The
/// trials come fastest first, and are the same on all ranks. Collective.
std::vector<Trial> autotune(const World& world,
                            const std::function<std::vector<Fusion>(const Grid&)>& work,
                            const AutotuneOptions& options = {});

}  // namespace meshfuse
