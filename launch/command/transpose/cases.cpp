#include "cases.h"

#include <algorithm>
#include <format>

namespace meshfuse::command {
namespace {

// Multiplies the sizes, in turn from the last, by the count's prime factors.
Shape grown(Shape shape, int count) {
  for (int factor = 2, turn = 0; count > 1; ++factor) {
    for (; count % factor == 0; count /= factor) {
      int64_t& size = shape.rbegin()[turn++ % std::ssize(shape)];
      if (__builtin_mul_overflow(size, factor, &size))
        throw UsageError("--scaling weak: a size grows past 64 bits");
    }
  }
  return shape;
}

std::vector<int> rank_counts(const Options& options, int ranks) {
  std::vector<int> counts;
  const bool scales = !options.scaling.empty() || (options.model && options.grids.empty());
  for (int count = 1; scales && count < ranks; count *= 2) counts.push_back(count);
  counts.push_back(ranks);
  return counts;
}

}  // namespace

double Case::share_bytes() const {
  double bytes = size_of(type);
  for (const int64_t size : shape) bytes *= static_cast<double>(size);
  return bytes / ranks();
}

std::vector<Problem> problems_for(const Options& options, int ranks, bool on_host) {
  const auto is_slab = [](const Shape& shape) { return shape.size() == 2; };
  if (!options.grids.empty() && !options.shapes.empty() &&
      std::ranges::all_of(options.shapes, is_slab))
    throw UsageError("--mesh is for pencils, and no --shape has three sizes");
  for (const Grid& grid : options.grids) {
    if (int64_t{grid[0]} * grid[1] > ranks)
      throw UsageError(std::format("--mesh {}: there are only {} ranks", crossed(grid), ranks));
  }
  const std::vector<Shape> usual = on_host ? std::vector<Shape>{{1024, 1024}, {96, 96, 96}}
                                           : std::vector<Shape>{{8192, 8192}, {384, 384, 384}};
  std::vector<Problem> problems;
  for (const Shape& shape : options.shapes.empty() ? usual : options.shapes) {
    for (const DType type : options.types.empty() ? std::vector{DType::F32} : options.types) {
      for (const int count : rank_counts(options, ranks)) {
        std::vector<Grid> grids = options.grids.empty() ? grids_of(count) : options.grids;
        if (options.grids.empty() && !options.autotune) grids.resize(1);
        if (is_slab(shape)) grids = {{count, 1}};
        problems.push_back({options.scaling == "weak" ? grown(shape, count) : shape, type, grids});
      }
    }
  }
  return problems;
}

std::vector<Case> cases_for(const Problem& problem, const Grid& grid) {
  const auto& [shape, type, grids] = problem;
  if (shape.size() == 2) {
    const Layout rows = on(Mesh("m", {{"x", grid[0]}}), "[x:balanced, _]");
    Fusion fusion;
    fusion.output(
        "b", meshfuse::transpose(fusion.input("a", type, {shape[0], shape[1]}, rows), 0, 1), rows);
    return {{"slab", shape, type, grid, 0, fusion}};
  }
  const std::vector<Fusion> cycle = pencil_cycle(shape, type, grid);
  return {{"pencil x to y", shape, type, grid, 0, cycle[0]},
          {"pencil y to z", shape, type, grid, 1, cycle[1]},
          {"pencil z to y", shape, type, grid, 1, cycle[2]},
          {"pencil y to x", shape, type, grid, 0, cycle[3]}};
}

Json row_for(const Case& test, const std::string& transport, double microseconds,
             int64_t wire_bytes) {
  const double rate = test.share_bytes() / microseconds / 1e3;
  const double group = test.grid[test.axis];
  return {
      {"transpose", test.name},
      {"shape", std::vector<int64_t>(test.shape)},
      {"type", name_of(test.type)},
      {"ranks", test.ranks()},
      {"mesh", std::vector<int>(test.grid.begin(), test.grid.begin() + std::ssize(test.shape) - 1)},
      {"share_bytes", test.share_bytes()},
      {"transport", transport},
      {"microseconds", microseconds},
      {"gigabytes_per_second", 2 * rate * test.ranks()},
      {"bus_gigabytes_per_second", rate * (group - 1) / group},
      {"wire_bytes", wire_bytes}};
}

}  // namespace meshfuse::command
