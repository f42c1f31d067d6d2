// What the examples' command lines share.
#pragma once

#include <meshfuse/meshfuse.h>

#include <CLI/CLI.hpp>
#include <iostream>

/// Adds the options for a world and a type, reads the command line, and runs `body` on every rank.
/// The first of `types` is the default.
inline int run_example(CLI::App& app, int count, char** words,
                       const std::function<void(const meshfuse::World&, meshfuse::DType)>& body,
                       const std::vector<std::string>& types = {"f32", "bf16", "f16"}) {
  meshfuse::WorldOptions options;
  std::string type = types[0];
  app.add_option("--ranks", options.ranks, "Ranks to start as threads, if not under mpirun");
  app.add_option("--device", options.device, "auto, cuda or host");
  app.add_option("--transport", options.transport, "auto, peer, nccl, mpi, ucx or copy");
  app.add_option("--type", type, "Of the tensors")->check(CLI::IsMember(types));
  const bool speaks = meshfuse::launcher_rank().value_or(0) == 0;
  try {
    app.parse(count, words);
    meshfuse::launch(
        options, [&](const meshfuse::World& world) { body(world, *meshfuse::parse_dtype(type)); });
    return 0;
  } catch (const CLI::Success& request) {
    return speaks ? app.exit(request) : 0;
  } catch (const std::exception& error) {
    if (meshfuse::is_first_to_report(error))
      std::cerr << app.get_name() << ": error: " << error.what() << "\n";
    const bool is_usage = dynamic_cast<const meshfuse::UsageError*>(&error) != nullptr ||
                          dynamic_cast<const CLI::ParseError*>(&error) != nullptr;
    return is_usage ? 2 : 1;
  }
}
