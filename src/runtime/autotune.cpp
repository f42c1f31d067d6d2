#include "meshfuse/autotune.h"

#include <algorithm>

#include "base/check.h"
#include "meshfuse/testing.h"
#include "meshfuse/timing.h"

namespace meshfuse {
namespace {

double microseconds_of(const Fusion& fusion, const World& world) {
  const Plan plan = Program(fusion, world).prepare();
  const Tensors inputs = testing::seeded_inputs(world, plan);
  Scalars scalars;
  for (const std::string& name : fusion.scalar_names()) scalars[name] = int64_t{0};
  return time_calls(world, [&] { plan.run(inputs, scalars); }).median;
}

}  // namespace

std::vector<Grid> grids_of(int ranks) {
  std::vector<Grid> grids;
  for (int rows = 1; rows <= ranks; ++rows) {
    if (ranks % rows == 0) grids.push_back({rows, ranks / rows});
  }
  std::ranges::stable_sort(grids, {}, [](const Grid& grid) { return grid[0] + grid[1]; });
  return grids;
}

std::array<Layout, 3> pencil_layouts(const Grid& grid) {
  const Mesh mesh("m", {{"row", grid[0]}, {"column", grid[1]}});
  return {on(mesh, "[_, row:balanced, column:balanced] order(2, 1, 0)"),
          on(mesh, "[row:balanced, _, column:balanced] order(0, 2, 1)"),
          on(mesh, "[row:balanced, column:balanced, _] order(1, 0, 2)")};
}

std::vector<Fusion> pencil_cycle(const Shape& shape, DType type, const Grid& grid) {
  const std::array<Layout, 3> pencils = pencil_layouts(grid);
  std::vector<Fusion> cycle;
  for (const auto& [from, to] : {std::pair(0, 1), {1, 2}, {2, 1}, {1, 0}}) {
    Fusion& fusion = cycle.emplace_back();
    fusion.output("b", fusion.input("a", type, {shape.begin(), shape.end()}, pencils[from]),
                  pencils[to]);
  }
  return cycle;
}

std::vector<Trial> autotune(const World& world,
                            const std::function<std::vector<Fusion>(const Grid&)>& work,
                            const AutotuneOptions& options) {
  const bool tries_all = options.transports.empty();
  std::vector<Trial> trials;
  for (const std::string& transport :
       tries_all ? std::vector<std::string>(std::begin(kTransports), std::end(kTransports))
                 : options.transports) {
    std::optional<World> other;
    try {
      other = world.with_transport(transport);
    } catch (const Error&) {
      if (!tries_all) throw;
    }
    // Without anybody to map, `peer` is just one of the others.
    if (!other || (tries_all && other->transport() != transport)) continue;
    for (const Grid& grid : options.grids.empty() ? grids_of(world.size()) : options.grids) {
      Trial& trial = trials.emplace_back(Trial{grid, transport, 0});
      for (const Fusion& fusion : work(grid)) trial.microseconds += microseconds_of(fusion, *other);
    }
    other->barrier();
  }
  world.barrier();
  MF_USER_CHECK(!trials.empty(), "autotune: these ranks can use no transport");
  std::ranges::stable_sort(trials, {}, &Trial::microseconds);
  return trials;
}

}  // namespace meshfuse
