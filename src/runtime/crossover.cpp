#include "runtime/crossover.h"

#include <algorithm>

#include "base/text.h"
#include "ir/sizes.h"
#include "meshfuse/program.h"
#include "meshfuse/timing.h"
#include "sharding/cost.h"
#include "sharding/peer/direct.h"

namespace meshfuse {
namespace {

// Below this latency decides, and that of `peer` is a single wait.
constexpr double kLeastBytesInDoubt = 2 << 20;

std::vector<int> largest_island(const Islands& islands) {
  return island_of(
      static_cast<int>(std::ranges::max_element(islands.numbers) - islands.numbers.begin()),
      islands);
}

double bytes_received(ValueId reshard, const Graph& graph) {
  const Node& node = graph[reshard];
  return elements_received(graph[node.operands[0]].layout, node.layout, values_of(node.shape)) *
         size_of(node.type);
}

// The slowest rank's time, which all ranks get, and the bytes that each receives.
std::pair<double, int64_t> timed(const World& world, const Fusion& fusion, int64_t elements,
                                 bool is_direct) {
  const int64_t most = is_direct ? INT64_MAX : 0;
  world.state().endpoint.limit_peers(most, most);
  Plan plan = Program(fusion, world).prepare({{"N", elements}});
  plan.bind_input("a", Tensor(world, plan.inputs().at("a")));
  plan.bind_output("b", Tensor(world, plan.outputs().at("b")));
  return {time_calls(world, [&] { plan.run(); }).median,
          plan.explain().wire_bytes / plan.sizes().at("x")};
}

}  // namespace

bool may_cross_over(const SharedPlan& shared) {
  const Graph& graph = shared.graph;
  return std::ranges::any_of(sequence(graph.size()), [&](ValueId id) {
    return is_direct(id, graph, shared.machine) && bytes_received(id, graph) > kLeastBytesInDoubt;
  });
}

void measure_crossover(const World& world, const std::vector<int64_t>& sizes) {
  Endpoint& endpoint = world.state().endpoint;
  const std::vector<int> ranks = largest_island(*endpoint.machine().islands);
  const auto most_for = [&](std::string_view statements) {
    const Fusion fusion = Fusion::parse(
        formatted("mesh m = (x: {}) ranks {}\n{}", ranks.size(), bracketed(ranks), statements));
    int64_t most = INT64_MAX;
    for (const int64_t bytes : sizes) {
      const int64_t rows = bytes / (256 * size_of(DType::F32));
      const auto [time, received] = timed(world, fusion, rows, /*is_direct=*/false);
      if (timed(world, fusion, rows, /*is_direct=*/true).first <= time) break;
      most = received / 2;
    }
    return most;
  };
  int64_t most_moved = INT64_MAX;
  int64_t most_reduced = INT64_MAX;
  const AtExit set_limits([&] { endpoint.limit_peers(most_moved, most_reduced); });
  most_moved =
      most_for("input a: f32[256 * x, N] on m[x, _]\nb = transpose(a, 0, 1)\noutput b on m[x, _]");
  most_reduced = most_for("input a: f32[N, 256] on m[_, _] partial(x)\nb = a + 1\noutput b");
}

std::shared_ptr<Executor> with_best_overlap(
    std::shared_ptr<Executor> whole,
    const std::function<std::shared_ptr<Executor>(int64_t overlap_bytes)>& plan) {
  // Chunks take more scratch and launches, so they must be clearly faster.
  constexpr double kLeastGain = 1.03;
  const World world = whole->world();
  const Graph& graph = whole->shared().graph;
  double most = 0;
  for (ValueId id = 0; id < graph.size(); ++id) {
    // A user's function is not to be called on made-up numbers.
    if (graph[id].op->kind == OpKind::Custom) return whole;
    if (graph[id].op->kind == OpKind::Reshard && !is_direct(id, graph, whole->shared().machine))
      most = std::max(most, bytes_received(id, graph));
  }
  if (most <= kLeastBytesInDoubt) return whole;
  // Zero is an id and a start that is always in range.
  Tensors inputs;
  for (const auto& [name, spec] : whole->inputs()) inputs.emplace(name, Tensor::zeros(world, spec));
  Scalars scalars;
  for (const ValueId id : graph.scalars()) scalars[graph[id].name] = int64_t{0};
  const auto time = [&](const std::shared_ptr<Executor>& executor) {
    return time_calls(world, [&] { Plan(executor).run(inputs, scalars); }).median;
  };
  std::shared_ptr<Executor> best = whole;
  double least = time(whole);
  for (const int chunks : {2, 4, 8}) {
    const std::shared_ptr<Executor> other = plan(static_cast<int64_t>(std::ceil(most / chunks)));
    const double own = time(other);
    if (own * kLeastGain < least) std::tie(best, least) = std::pair(other, own);
  }
  return best;
}

}  // namespace meshfuse
