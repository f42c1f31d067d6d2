#include <nlohmann/json.hpp>

#include <format>
#include <print>

#include "commands.h"

namespace meshfuse::command {

namespace {

// The settings that name no scalar.
Sizes sizes_in(const Scalars& settings, const Fusion& fusion) {
  const std::vector<std::string> scalars = fusion.scalar_names();
  Sizes sizes;
  for (const auto& [name, value] : settings) {
    if (std::ranges::count(scalars, name) > 0) continue;
    if (!std::holds_alternative<int64_t>(value))
      throw UsageError(
          std::format("--set {}: it is no scalar, and a size must be an integer", name));
    sizes[name] = std::get<int64_t>(value);
  }
  return sizes;
}

}  // namespace

int64_t total(const World& world, int64_t own) {
  int64_t sum = 0;
  for (const std::string& part : world.all_gather(std::to_string(own))) sum += std::stoll(part);
  return sum;
}

Prepared prepare(const World& world, const Options& options) {
  Fusion fusion;
  std::optional<TensorFile> file;
  std::map<std::string, Shape> shapes;
  world.agree([&] {
    fusion = Fusion::read(options.program);
    if (options.input.empty()) return;
    file.emplace(options.input);
    for (const std::string& name : fusion.input_names()) shapes[name] = file->entry(name).shape;
  });
  Prepared prepared = {
      fusion, Program(fusion, world).prepare(sizes_in(options.settings, fusion), shapes), {}};
  world.agree([&] {
    for (const std::string& name : fusion.scalar_names()) {
      if (!options.settings.contains(name))
        throw UsageError(
            std::format("scalar {0} has no value: give it one with --set {0}=VALUE", name));
      prepared.scalars[name] = options.settings.at(name);
    }
    if (!file) prepared.inputs = testing::seeded_inputs(world, prepared.plan);
    for (const auto& entry : shapes) {
      prepared.inputs.emplace(
          entry.first, file->load(entry.first, prepared.plan.inputs().at(entry.first), world));
    }
  });
  return prepared;
}

void run(const Options& options) {
  WorldOptions world_options = options.world;
  world_options.checked = options.check;
  launch(world_options, [&](const World& world) {
    const Prepared prepared = prepare(world, options);
    const auto& [fusion, plan, inputs, scalars] = prepared;
    const Tensors outputs = options.check ? testing::run_checked(fusion, plan, inputs, scalars)
                                          : plan.run(inputs, scalars);
    world.barrier();
    const Counters counters = world.counters();
    const int64_t wire_bytes = total(world, counters.wire_bytes);
    if (!options.output.empty()) save_tensors(options.output, outputs, world);
    if (world.rank() != 0) return;
    if (options.json) {
      const nlohmann::ordered_json json = {{"ok", true},
                                           {"checked", options.check},
                                           {"device", world.device()},
                                           {"transport", world.transport()},
                                           {"ranks", world.size()},
                                           {"launches", counters.launches},
                                           {"compiles", counters.compiles},
                                           {"wire_bytes", wire_bytes}};
      std::println("{}", json.dump(2));
      return;
    }
    std::println("Ran on {}, transport {}: {} launch(es) on rank 0, {} bytes between ranks.",
                 world.description(), world.transport(), counters.launches, wire_bytes);
    if (options.check) std::println("Every output matches the reference.");
  });
}

void explain(const Options& options) {
  if (launcher_rank().value_or(0) != 0) return;
  const std::optional<int> ranks =
      options.world.ranks > 0 ? std::optional(options.world.ranks) : std::nullopt;
  const Fusion fusion = Fusion::read(options.program);
  const Explanation explanation = meshfuse::explain(
      fusion, {ranks, options.rank, sizes_in(options.settings, fusion), options.world.transport,
               options.world.scratch_limit, options.ranks_per_host, options.world.overlap_bytes});
  if (options.json) return std::println("{}", explanation.to_json(options.cuda));
  if (options.dot) return std::print("{}", explanation.to_dot());
  for (const std::string& name : options.drawn) {
    const auto found = explanation.values.find(name);
    if (found == explanation.values.end())
      throw UsageError(std::format("--draw: the program has no value {}", name));
    const Explanation::NamedValue& value = found->second;
    std::println("The ranks that hold {}, on {}\n{}", name, value.layout.to_string(),
                 draw(value.layout, value.shape));
  }
  if (!options.drawn.empty()) return;
  if (!options.cuda) return std::print("{}", explanation.to_string());
  int number = 0;
  for (const Explanation::Step& step : explanation.steps) {
    std::println("// Step {}: {} {}\n{}", ++number, step.name, step.kind, step.cuda);
  }
}

}  // namespace meshfuse::command
