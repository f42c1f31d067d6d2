#include "meshfuse/timing.h"

#include <algorithm>
#include <array>

#include "meshfuse/testing.h"
#include "runtime/world_state.h"

namespace meshfuse {
namespace {

constexpr int kBatches = 7;
constexpr double kBatchMicroseconds = 10'000;
constexpr double kMostCallsInBatch = 1000;

// The timing of the rank whose median is highest.
Timing slowest(const World& world, std::vector<double> times) {
  std::ranges::sort(times);
  const std::vector<Timing> own = {{times[times.size() / 2], times.front(), times.back()}};
  Endpoint& endpoint = world.state().endpoint;
  const auto all = endpoint.or_fail([&] { return endpoint.group().all_gather_of(own); });
  return std::ranges::max(all, {}, [](const std::vector<Timing>& one) { return one[0].median; })[0];
}

double time_batch(const World& world, const std::function<void()>& call, int calls) {
  Device& device = world.state().endpoint.device();
  world.barrier();
  // Ranks that share a device may take it in turn, so they start together and the last one counts.
  const bool is_shared = world.size() > world.device_count();
  // With work ahead of it in the stream, the first event does not wait for a launch.
  if (calls > 1 && !is_shared) call();
  const std::shared_ptr<Event> start = device.record();
  for (int i = 0; i < calls; ++i) call();
  const std::shared_ptr<Event> end = device.record();
  world.synchronize();
  const double own = end->microseconds_since(*start) / calls;
  return is_shared ? slowest(world, {own}).median : own;
}

Timing time_as_graph(const World& world, const std::function<void()>& call) {
  constexpr int kCalls = 128;
  const std::unique_ptr<Recording> graph = world.state().endpoint.device().take_down([&] {
    for (int i = 0; i < kCalls; ++i) call();
  });
  world.barrier();
  const Timing all = time_calls(world, [&] { graph->replay(); });
  world.barrier();
  return {all.median / kCalls, all.least / kCalls, all.most / kCalls};
}

}  // namespace

Timing time_calls(const World& world, const std::function<void()>& call, bool captured) {
  call();
  if (captured && world.device() != "host") return time_as_graph(world, call);
  const double first = slowest(world, {time_batch(world, call, 1)}).median;
  const int calls =
      static_cast<int>(std::clamp(kBatchMicroseconds / first, 1.0, kMostCallsInBatch));
  std::vector<double> times(kBatches);
  for (double& time : times) time = time_batch(world, call, calls);
  return slowest(world, times);
}

Stages time_stages(const World& world, const std::function<void()>& call) {
  WorldState& state = world.state();
  Device& device = state.endpoint.device();
  std::array<std::vector<double>, 3> samples;
  for (int batch = 0; batch < kBatches; ++batch) {
    world.barrier();
    // With work ahead of them in the stream, the steps do not wait for their launches.
    call();
    std::vector<std::shared_ptr<Event>> edges = {device.record()};
    state.before_step = [&](bool exchanges) {
      if (exchanges && edges.size() == 3) edges.pop_back();
      if (edges.size() == (exchanges ? 1 : 2)) edges.push_back(device.record());
    };
    const AtExit stop([&] { state.before_step = nullptr; });
    call();
    edges.resize(4, device.record());
    world.synchronize();
    for (size_t stage = 0; stage < samples.size(); ++stage)
      samples[stage].push_back(edges[stage + 1]->microseconds_since(*edges[stage]));
  }
  return {slowest(world, samples[0]).median, slowest(world, samples[1]).median,
          slowest(world, samples[2]).median};
}

double copy_rate(const World& world) {
  Device& device = world.state().endpoint.device();
  const int64_t bytes = int64_t{1} << (device.is_host() ? 27 : 30);
  const Layout first_rank = on(Mesh("first", {{"rank", 1}}), "[_]");
  const TensorSpec spec = {DType::F64, {bytes / size_of(DType::F64)}, first_rank};
  const Tensor from = testing::seeded(world, spec, "copy");
  const Tensor to(world, spec);
  const auto copy = [&] {
    if (world.rank() == 0) device.copy(to.data().get(), from.data().get(), bytes);
  };
  return 2 * static_cast<double>(bytes) / time_calls(world, copy).median;
}

}  // namespace meshfuse
