// The cluster benchmark: slab transposes of 2-D arrays and pencil cycles of 3-D ones.
#pragma once

#include <nlohmann/json.hpp>

#include "../commands.h"

namespace meshfuse::command {

/// An array on some of the ranks, with the grids to try. A slab's is one column.
struct Problem {
  Shape shape;
  DType type;
  std::vector<Grid> grids;
};

/// One transpose, from input `a` to output `b`.
struct Case {
  std::string name;
  Shape shape;
  DType type;
  Grid grid;
  /// The axis of the grid along which data travels.
  int axis;
  Fusion fusion;

  int ranks() const { return grid[0] * grid[1]; }
  /// A rank's share, on average.
  double share_bytes() const;
};

/// What the options ask for on so many ranks.
std::vector<Problem> problems_for(const Options& options, int ranks, bool on_host);
std::vector<Case> cases_for(const Problem& problem, const Grid& grid);

/// "4x8"
template <class Numbers>
std::string crossed(const Numbers& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text;
}

using Json = nlohmann::ordered_json;

/// What a measured and a modelled result both have.
Json row_for(const Case& test, const std::string& transport, double microseconds,
             int64_t wire_bytes);

}  // namespace meshfuse::command
