// The cluster benchmark, predicted from the plans and the stated rates.

#include <algorithm>
#include <format>
#include <map>
#include <utility>

#include "report.h"

namespace meshfuse::command {
namespace {

constexpr int kMostModelledRanks = 4096;

// For the largest share, which is rank 0's, on the rank that has the fewest neighbours.
Json modelled(const Case& test, const std::string& transport, const Options& options) {
  const Links& links = options.links;
  const Explanation plan = meshfuse::explain(
      test.fusion,
      {.ranks = test.ranks(), .transport = transport, .ranks_per_host = options.ranks_per_host});
  double share = size_of(test.type);
  for (const int64_t size : plan.values.at("a").local_shape) share *= static_cast<double>(size);
  const double pass = 2 * share / (1e3 * links.memory);
  const int group = test.grid[test.axis];
  const int step = test.axis == 0 ? test.grid[1] : 1;
  // The fewest members of a group that share a host.
  std::map<std::pair<int, int>, int> together;
  for (int rank = 0; rank < test.ranks(); ++rank)
    ++together[{rank - rank / step % group * step, rank / options.ranks_per_host}];
  int near = group;
  for (const auto& [place, count] : together) near = std::min(near, count);
  double stages[3] = {};
  int stage = 0;
  for (const Explanation::Step& each : plan.steps) {
    if (each.kind != "collective") {
      stages[stage] += links.launch + pass;
      continue;
    }
    const double block =
        static_cast<double>(std::max(each.bytes_sent, each.bytes_received)) / (group - 1);
    const double wire =
        std::max((near - 1) * block / links.host, (group - near) * block / links.network) / 1e3;
    // On `peer` the kernel's own loads or stores are the exchange.
    const bool is_fused = transport == "peer" && near == group;
    stages[1] += (near == group ? links.host_latency : links.network_latency) + wire;
    stage = is_fused ? 0 : 2;
  }
  if (stage == 0 && stages[1] > 0) stages[1] = std::max(std::exchange(stages[0], 0), stages[1]);
  Json row = row_for(test, transport, stages[0] + stages[1] + stages[2], plan.wire_bytes);
  row.update({{"before_microseconds", stages[0]},
              {"exchange_microseconds", stages[1]},
              {"after_microseconds", stages[2]}});
  return row;
}

}  // namespace

void model_transposes(const Options& options) {
  if (launcher_rank().value_or(0) != 0) return;
  const int ranks = options.world.ranks > 0 ? options.world.ranks : kMostModelledRanks;
  if (ranks > kMostModelledRanks)
    throw UsageError(std::format("--model goes up to {} ranks, not {}", kMostModelledRanks, ranks));
  std::vector<std::pair<Case, std::string>> cases;
  for (const std::string& transport :
       options.transports.empty() ? std::vector<std::string>{"auto"} : options.transports) {
    for (const Problem& problem : problems_for(options, ranks, /*on_host=*/false)) {
      for (const Grid& grid : problem.grids) {
        for (const Case& test : cases_for(problem, grid))
          cases.emplace_back(test, transport == "auto" ? "peer" : transport);
      }
    }
  }
  const Links& links = options.links;
  Report report(options,
                std::format("Modelled, not measured: {} GPUs a host, each with {} GB/s of memory, "
                            "{} GB/s and {} us within its host, and {} GB/s and {} us to others",
                            options.ranks_per_host, links.memory, links.host, links.host_latency,
                            links.network, links.network_latency),
                cases.size());
  for (const auto& [test, transport] : cases) report.add(modelled(test, transport, options));
  report.finish();
}

}  // namespace meshfuse::command
