#include <nlohmann/json.hpp>

#include <algorithm>
#include <atomic>
#include <format>
#include <print>

#include "commands.h"

namespace meshfuse::command {
namespace {

using Findings = nlohmann::ordered_json;

constexpr const char* kSelfTest = R"(
    mesh m = (x: *)
    input a: i32[61 * x + 1, 67] on m[x, _]
    b = transpose(a, 0, 1)
    c = sum(a, [0])
    output b on m[x, _]
    output c on m[_])";

Findings self_test(const World& parent, const std::string& transport) {
  const auto outcome = [&](const char* status, const std::string& detail) {
    return Findings{{"name", transport}, {"status", status}, {"detail", detail}};
  };
  std::optional<World> world;
  try {
    world = parent.with_transport(transport);
    if (world->transport() != transport) return outcome("unavailable", "no two ranks share a host");
    const Fusion fusion = Fusion::parse(kSelfTest);
    const Plan plan = Program(fusion, *world).prepare();
    testing::run_checked(fusion, plan, testing::seeded_inputs(*world, plan));
    world->barrier();
    return outcome("passed", "");
  } catch (const Error& error) {
    const bool is_refused =
        !world && std::string_view(error.what()).find("cannot use") != std::string_view::npos;
    return outcome(is_refused ? "unavailable" : "failed", error.what());
  }
}

std::vector<std::string> advice_for(const World& world, const Findings& findings) {
  std::vector<std::string> advice;
  const size_t count = findings["gpus"].size();
  for (const Findings& library : findings["libraries"]) {
    const std::string name = library["name"];
    const std::string problem = library["problem"];
    const bool is_for_gpus = name != "MPI" && name != "UCX" && name != "OpenBLAS";
    if (problem.empty() || (is_for_gpus && count == 0 && name != "CUDA driver")) continue;
    advice.push_back(
        std::format("For {}, {}.", library["use"].get<std::string>(),
                    problem.starts_with("meshfuse was built")
                        ? std::format("install {} and build meshfuse again",
                                      name == "CUDA driver" ? "the CUDA toolkit" : name)
                    : name == "CUDA driver"
                        ? "install NVIDIA's driver, and see that nvidia-smi lists a GPU and "
                          "CUDA_VISIBLE_DEVICES hides none"
                        : std::format("install {}, or add its folder to LD_LIBRARY_PATH", name)));
  }
  if (std::ranges::any_of(findings["gpus"],
                          [&](const Findings& gpu) { return gpu["peers"].size() + 1 < count; }))
    advice.emplace_back(
        "Some GPUs cannot map each other, so they exchange messages. See nvidia-smi topo -p2p r, "
        "and the host's IOMMU and ACS settings.");
  if (world.device() == "cuda" && world.device_count() < world.size())
    advice.emplace_back(
        "Ranks share GPUs, so their times say nothing of links. Start one rank for each GPU.");
  for (const Findings& transport : findings["transports"]) {
    if (transport["status"] == "failed")
      advice.push_back(
          std::format("Transport {} is broken: name another with --transport. NCCL_DEBUG=INFO and "
                      "UCX_LOG_LEVEL=info show more.",
                      transport["name"].get<std::string>()));
  }
  if (!launcher_rank())
    advice.emplace_back("To test processes and the network, run this under mpirun or srun.");
  return advice;
}

void print_findings(const Findings& findings) {
  const auto text = [](const Findings& item, const char* key) {
    return item[key].get<std::string>();
  };
  std::println("meshfuse {}\n\nGPUs of rank 0{}", version(),
               findings["gpus"].empty() ? ": none" : "");
  int number = 0;
  for (const Findings& gpu : findings["gpus"]) {
    std::println("  {}: {}, sm_{}, {} GiB, maps GPUs {}", number++, text(gpu, "name"),
                 gpu["architecture"].get<int>(), gpu["bytes"].get<int64_t>() >> 30,
                 gpu["peers"].dump());
  }
  std::println("\nLibraries");
  for (const Findings& library : findings["libraries"])
    std::println("  {:<12} {}", text(library, "name"),
                 text(library, "problem").empty() ? text(library, "version")
                                                  : "missing: " + text(library, "problem"));
  std::println("\nTransports, between {}", text(findings, "hardware"));
  for (const Findings& transport : findings["transports"])
    std::println("  {:<12} {}{}{}", text(transport, "name"), text(transport, "status"),
                 text(transport, "detail").empty() ? "" : ": ", text(transport, "detail"));
  if (!findings["advice"].empty()) std::println("\nAdvice");
  for (const Findings& line : findings["advice"]) std::println("  {}", line.get<std::string>());
}

}  // namespace

bool doctor(const Options& options) {
  WorldOptions first = options.world;
  // This one needs nothing that may be broken.
  first.transport = launcher_rank() ? "mpi" : "copy";
  if (!launcher_rank() && first.ranks == 0) first.ranks = std::max<int>(2, std::ssize(gpus()));
  std::atomic<bool> is_well = true;
  launch(first, [&](const World& world) {
    Findings findings = {{"ok", true},
                         {"version", version()},
                         {"hardware", world.description()},
                         {"gpus", Findings::array()}};
    for (const char* transport : kTransports) {
      findings["transports"].push_back(self_test(world, transport));
      if (findings["transports"].back()["status"] == "failed") findings["ok"] = is_well = false;
    }
    if (world.rank() != 0) return;
    for (const Gpu& gpu : gpus())
      findings["gpus"].push_back({{"name", gpu.name},
                                  {"architecture", gpu.architecture},
                                  {"bytes", gpu.bytes},
                                  {"peers", gpu.peers}});
    for (const Library& library : libraries())
      findings["libraries"].push_back({{"name", library.name},
                                       {"version", library.version},
                                       {"problem", library.problem},
                                       {"use", library.use}});
    findings["advice"] = advice_for(world, findings);
    options.json
        ? std::println("{}", findings.dump(2, ' ', false, Findings::error_handler_t::replace))
        : print_findings(findings);
  });
  return is_well;
}

}  // namespace meshfuse::command
