#include "schedule/pointwise.h"

#include <algorithm>

namespace meshfuse {
namespace {

constexpr int kThreads = 128;
// Loads in flight from one thread that saturate memory.
constexpr int kBytesInFlight = 32;
// Aligning each row wastes up to a vector, which only a longer row repays.
constexpr int kLeastVectorsInAlignedRow = 4;

}  // namespace

Schedule schedule_pointwise(const Geometry& geometry, const GpuProperties& gpu) {
  const int store = geometry.main_store();
  const Geometry::Walk& main = geometry.walks()[store];
  int narrowest = main.element_bytes;
  int loaded_bytes = 0;
  for (const int access : sequence(geometry.walks().size())) {
    const Geometry::Walk& walk = geometry.walks()[access];
    if (walk.contiguous == 0) continue;
    narrowest = std::min(narrowest, walk.element_bytes);
    if (!geometry.body().accesses[access].is_store) loaded_bytes += walk.element_bytes;
  }
  int64_t lanes = kVectorBytes / narrowest;

  LoopDomain loop = geometry.domain();
  std::vector<AxisId> axes;
  for (const Geometry::Dim& dim : geometry.dims()) axes.push_back(dim.axis);
  // The main store's run is the last dims.
  const std::vector<AxisId> run_axes(axes.end() - static_cast<int64_t>(main.contiguous),
                                     axes.end());
  axes.resize(axes.size() - main.contiguous);
  AxisId run = loop.merge(run_axes);
  const int64_t width = kVectorBytes / main.element_bytes;
  const int64_t alignment = std::gcd(
      width,
      geometry.alignment_across(
          store, {main.order.begin(), main.order.begin() + static_cast<int64_t>(main.contiguous)}));
  const int64_t length = loop.extent(run).range().high;
  std::string reason = "the accesses agree on an order";
  if (length >= kLeastVectorsInAlignedRow * lanes || axes.empty()) {
    run = loop.align(run, geometry.body().accesses[store].address, width, width - alignment);
    if (alignment < width) reason += ", and each row is aligned to the output";
  } else {
    lanes = std::gcd(
        lanes, std::gcd(loop.extent(run).known_divisor(), alignment < width ? alignment : lanes));
  }
  const LoopDomain::Parts vectors = loop.split(run, lanes);
  axes.push_back(vectors.outer);

  const double threads_needed = geometry.points() / static_cast<double>(lanes);
  const bool fills_gpu =
      threads_needed > 2.0 * gpu.multiprocessors * gpu.threads_per_multiprocessor;
  const int64_t unroll =
      fills_gpu ? ceil_div(kBytesInFlight, lanes * std::max(loaded_bytes, narrowest)) : 1;
  const LoopDomain::Parts threads = loop.split(loop.merge(axes), kThreads);
  const LoopDomain::Parts blocks = loop.split(threads.outer, std::min<int64_t>(unroll, 8));
  loop.bind(blocks.outer, Binding::Block);
  loop.bind(blocks.inner, Binding::Unroll);
  loop.bind(threads.inner, Binding::Thread);
  loop.bind(vectors.inner, Binding::Vector);

  std::vector<int> stores;
  for (const int access : sequence(geometry.walks().size())) {
    if (geometry.body().accesses[access].is_store) stores.push_back(access);
  }
  return {"pointwise", {{loop, stores}}, loop.axis_count(), 0, reason};
}

}  // namespace meshfuse
