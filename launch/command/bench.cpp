#include <algorithm>
#include <nlohmann/json.hpp>
#include <print>

#include "commands.h"

namespace meshfuse::command {
namespace {

// Calls rotate through enough copies of their tensors to overflow a GPU's L2 cache several times.
constexpr int64_t kRotatedBytes = int64_t{200} << 20;
constexpr int64_t kMostCopies = 64;

// An output that goes into an input has no memory of its own to bind.
Plan bound_to(Plan plan, const Tensors& inputs, const Scalars& scalars) {
  for (const auto& [name, tensor] : inputs) plan.bind_input(name, tensor);
  for (const auto& [name, tensor] : plan.run({}, scalars)) {
    if (!plan.goes_into(name)) plan.bind_output(name, tensor);
  }
  return plan;
}

}  // namespace

Measurement measure(const World& world, const Prepared& prepared, double rate, bool captured,
                    int ranks) {
  const int64_t bytes = total(world, prepared.plan.explain().floor_bytes);
  const int64_t on_each_device =
      std::max<int64_t>(1, bytes / std::min(ranks, world.device_count()));
  const int64_t wanted =
      world.device() == "host" ? 1 : (kRotatedBytes + on_each_device - 1) / on_each_device;

  std::vector<Plan> copies = {bound_to(prepared.plan, prepared.inputs, prepared.scalars)};
  while (std::ssize(copies) < std::min(wanted, kMostCopies))
    copies.push_back(
        bound_to(prepared.plan, testing::seeded_inputs(world, prepared.plan), prepared.scalars));
  size_t turn = 0;
  const Timing timing = time_calls(
      world, [&] { copies[turn++ % copies.size()].run({}, prepared.scalars); }, captured);
  return {timing, bytes, static_cast<double>(on_each_device) / rate, wanted <= kMostCopies,
          copies[0]};
}

void bench(const Options& options) {
  launch(options.world, [&](const World& world) {
    const Prepared prepared = prepare(world, options);
    const double rate = copy_rate(world);
    const Measurement result = measure(world, prepared, rate, options.captured, world.size());
    testing::run_checked(prepared.fusion, result.bound, prepared.inputs, prepared.scalars);
    if (world.rank() != 0) return;
    const Timing& time = result.timing;
    const double gigabytes_per_second = static_cast<double>(result.bytes) / time.median / 1e3;
    if (options.json) {
      const nlohmann::ordered_json json = {
          {"ok", true},
          {"microseconds", time.median},
          {"least_microseconds", time.least},
          {"most_microseconds", time.most},
          {"floor_microseconds", result.floor_microseconds},
          {"share_of_floor", result.floor_microseconds / time.median},
          {"bytes", result.bytes},
          {"gigabytes_per_second", gigabytes_per_second},
          {"copy_gigabytes_per_second", rate / 1e3},
          {"fits_in_cache", !result.cold},
          {"captured", options.captured},
          {"device", world.device()},
          {"hardware", world.description()},
          {"transport", world.transport()},
          {"ranks", world.size()}};
      std::println("{}", json.dump(2));
      return;
    }
    std::print(
        "{}, transport {}{}; verified\n{:.1f} us ({:.1f} to {:.1f}), {:.1f} GB/s, {:.3f} of the "
        "{:.1f} us floor{}\n",
        world.description(), world.transport(), options.captured ? ", captured" : "", time.median,
        time.least, time.most, gigabytes_per_second, result.floor_microseconds / time.median,
        result.floor_microseconds, result.cold ? "" : " (the tensors fit in cache)");
  });
}

}  // namespace meshfuse::command
