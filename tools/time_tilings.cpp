// Times the tilings of one-kernel transposes on a GPU, for tools/fit_tilings.py. It reads a program
// from each line of its input, with ; for newlines, and prints a line for each tiling:
//   program | tiling | time over the floor | the cost model's terms
#include <algorithm>
#include <iostream>
#include <print>
#include <random>

#include "base/host.h"
#include "base/text.h"
#include "device/cuda/printer.h"
#include "meshfuse/meshfuse.h"
#include "runtime/driver.h"
#include "runtime/world_state.h"
#include "schedule/transpose/transpose.h"

namespace meshfuse {
namespace {

// The model's favourites, and as many others so that the fit sees what it must avoid.
constexpr size_t kFavourites = 14;
constexpr int kLaunches = 10;
constexpr int64_t kBufferBytes = int64_t{1} << 30;

std::vector<Tiling> sample(const Geometry& geometry, int crossing, const GpuProperties& gpu) {
  std::vector<Tiling> tilings = candidate_tilings(geometry, crossing, gpu);
  std::ranges::stable_sort(tilings, [&](const Tiling& a, const Tiling& b) {
    return predicted_time(geometry, crossing, a, gpu) < predicted_time(geometry, crossing, b, gpu);
  });
  std::shuffle(tilings.begin() + std::min(kFavourites, tilings.size()), tilings.end(),
               std::mt19937(1));
  tilings.resize(std::min(2 * kFavourites, tilings.size()));
  return tilings;
}

void time_tilings(const World& world, const std::string& line, const std::vector<Tensor>& memory,
                  double rate) {
  std::string text = line;
  std::replace(text.begin(), text.end(), ';', '\n');
  const SharedPlan shared = plan_shared(*Fusion::parse(text).graph(), {}, {});
  const Body body = first_body(shared);
  const Geometry geometry(body);
  const std::optional<int> crossing = access_needing_tiles(geometry);
  if (!crossing) return;
  const double bytes = geometry.walks()[*crossing].bytes;
  MF_USER_CHECK(body.accesses.size() == 2, "{}: expected one input and one output", line);
  // Less would be timed in the cache.
  if (bytes < kBufferBytes / 8.0 || bytes > kBufferBytes) return;

  Device& device = world.state().endpoint.device();
  const std::vector<Tiling> tilings = sample(geometry, *crossing, device.properties());
  std::vector<LoweredKernel> lowered;
  for (const Tiling& tiling : tilings)
    lowered.push_back(lower(body, schedule_transpose(geometry, *crossing, tiling)));
  std::vector<std::shared_ptr<LoadedKernel>> loaded(tilings.size());
  parallel_for(std::ssize(loaded), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      loaded[i] = device.load(lowered[i].kernel, print_cuda(lowered[i].kernel));
  });
  for (size_t i = 0; i < tilings.size(); ++i) {
    Launch launch = {lowered[i].blocks, lowered[i].arguments, {}};
    for (const BufferId buffer : lowered[i].buffers)
      launch.buffers.push_back({memory[buffer].data().get()});
    loaded[i]->launch(launch);
    const std::shared_ptr<Event> start = device.record();
    for (int round = 0; round < kLaunches; ++round) loaded[i]->launch(launch);
    const std::shared_ptr<Event> end = device.record();
    world.synchronize();
    std::println("{}|{}|{}|{}", line, tilings[i].to_string(),
                 end->microseconds_since(*start) / kLaunches / (2 * bytes / rate),
                 join(cost_terms(geometry, *crossing, tilings[i], device.properties()), " "));
  }
}

}  // namespace
}  // namespace meshfuse

int main() try {
  using namespace meshfuse;
  const World world = World::join({.device = "cuda"});
  const double rate = copy_rate(world);
  const TensorSpec spec = {DType::F64, {kBufferBytes / 8}, on(Mesh("m", {{"x", 1}}), "[_]")};
  const std::vector<Tensor> memory = {testing::seeded(world, spec, "input"), Tensor(world, spec)};
  for (std::string line; std::getline(std::cin, line);) time_tilings(world, line, memory, rate);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
