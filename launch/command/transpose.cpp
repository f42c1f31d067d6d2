// The cluster benchmark: slab transposes of 2-D arrays and pencil cycles of 3-D ones.
#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "commands.h"

namespace meshfuse::command {
namespace {

struct Case {
  std::string name;
  Shape mesh;
  Fusion fusion;
};

std::string crossed(const Shape& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text;
}

Case slab(const Shape& shape, DType type, int ranks) {
  const Layout rows = on(Mesh("m", {{"x", ranks}}), "[x:balanced, _]");
  Fusion fusion;
  fusion.output("b", meshfuse::transpose(fusion.input("a", type, {shape[0], shape[1]}, rows), 0, 1),
                rows);
  return {"slab", {ranks}, fusion};
}

// Each pencil holds one dimension whole and stores it innermost.
std::vector<Case> pencil_cycle(const Shape& shape, DType type, const Shape& grid) {
  const Mesh mesh("m", {{"row", grid[0]}, {"column", grid[1]}});
  const std::map<char, Layout> pencils = {
      {'x', on(mesh, "[_, row:balanced, column:balanced] order(2, 1, 0)")},
      {'y', on(mesh, "[row:balanced, _, column:balanced] order(0, 2, 1)")},
      {'z', on(mesh, "[row:balanced, column:balanced, _] order(1, 0, 2)")}};
  std::vector<Case> cases;
  for (const std::string_view step : {"xy", "yz", "zy", "yx"}) {
    Fusion fusion;
    fusion.output("b", fusion.input("a", type, {shape[0], shape[1], shape[2]}, pencils.at(step[0])),
                  pencils.at(step[1]));
    cases.push_back({fmt::format("pencil {} to {}", step[0], step[1]), grid, fusion});
  }
  return cases;
}

Shape squarest_grid(int ranks) {
  int rows = 1;
  for (int factor = 2; factor * factor <= ranks; ++factor)
    rows = ranks % factor == 0 ? factor : rows;
  return {rows, ranks / rows};
}

std::vector<Case> cases_for(const Shape& shape, DType type, const Options& options, int ranks) {
  if (shape.size() == 2) return {slab(shape, type, ranks)};
  std::vector<Case> cases;
  for (const Shape& grid :
       options.meshes.empty() ? std::vector<Shape>(1, squarest_grid(ranks)) : options.meshes) {
    for (const Case& step : pencil_cycle(shape, type, grid)) cases.push_back(step);
  }
  return cases;
}

void sweep(const World& world, const Options& options, nlohmann::ordered_json& rows) {
  const bool prints = world.rank() == 0 && !options.json;
  const std::vector<Shape> usual = world.device() == "host"
                                       ? std::vector<Shape>{{1024, 1024}, {96, 96, 96}}
                                       : std::vector<Shape>{{8192, 8192}, {384, 384, 384}};
  const double rate = copy_rate(world);
  constexpr std::string_view kRow = "{:<15}{:<16}{:<6}{:<7}{:>12}{:>10}{:>10}{:>15}\n";
  if (prints) {
    fmt::print("{}, transport {}. Every result is verified bit for bit.\n", world.description(),
               world.transport());
    fmt::print(kRow, "transpose", "shape", "type", "mesh", "us", "GB/s", "of floor", "wire bytes");
  }
  for (const Shape& shape : options.shapes.empty() ? usual : options.shapes) {
    for (const DType type : options.types.empty() ? std::vector{DType::F32} : options.types) {
      for (const Case& test : cases_for(shape, type, options, world.size())) {
        const Plan plan = Program(test.fusion, world).prepare();
        const Measurement result =
            measure(world, {test.fusion, plan, testing::seeded_inputs(world, plan)}, rate,
                    options.captured);
        if (world.rank() != 0) continue;
        const double time = result.timing.median;
        const double gigabytes_per_second = static_cast<double>(result.bytes) / time / 1e3;
        const int64_t wire_bytes = plan.explain().wire_bytes;
        rows.push_back({{"transpose", test.name},
                        {"shape", std::vector<int64_t>(shape)},
                        {"type", name_of(type)},
                        {"mesh", std::vector<int64_t>(test.mesh)},
                        {"transport", world.transport()},
                        {"hardware", world.description()},
                        {"verified", true},
                        {"microseconds", time},
                        {"floor_microseconds", result.floor_microseconds},
                        {"gigabytes_per_second", gigabytes_per_second},
                        {"wire_bytes", wire_bytes}});
        if (!prints) continue;
        fmt::print(kRow, test.name, crossed(shape), name_of(type), crossed(test.mesh),
                   fmt::format("{:.1f}", time), fmt::format("{:.1f}", gigabytes_per_second),
                   fmt::format("{:.2f}", result.floor_microseconds / time), wire_bytes);
        std::fflush(stdout);
      }
    }
  }
}

}  // namespace

void transpose(const Options& options) {
  const auto is_slab = [](const Shape& shape) { return shape.size() == 2; };
  if (!options.meshes.empty() && !options.shapes.empty() &&
      std::all_of(options.shapes.begin(), options.shapes.end(), is_slab)) {
    throw UsageError("--mesh is for pencils, and no --shape has three sizes");
  }
  nlohmann::ordered_json rows = nlohmann::ordered_json::array();
  for (const std::string& transport : options.transports) {
    WorldOptions world_options = options.world;
    world_options.transport = transport;
    launch(world_options, [&](const World& world) { sweep(world, options, rows); });
  }
  if (options.json && !rows.empty())
    fmt::print("{}\n", nlohmann::ordered_json({{"ok", true}, {"results", rows}}).dump(2));
}

}  // namespace meshfuse::command
