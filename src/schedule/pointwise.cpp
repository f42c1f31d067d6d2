#include "schedule/pointwise.h"

#include <algorithm>
#include <functional>

namespace meshfuse {
namespace {

// What one thread must have in flight for memory to be busy. More makes it less efficient.
constexpr int64_t kBytesInFlight = 16;
constexpr int64_t kMostUnrolled = 4;
// Starting each row afresh idles part of a vector, and of a sector or line if the row is aligned
// to those. It takes a row this many times as long to repay that.
constexpr int64_t kRowsPerAlignment = 16;
constexpr int64_t kShortestAlignedRowBytes = 64;

int inner_dim(const Geometry& geometry) { return static_cast<int>(geometry.dims().size()) - 1; }

bool is_unit_stride(const Geometry& geometry, const Geometry::Walk& walk) {
  return inner_dim(geometry) >= 0 && std::abs(walk.strides[inner_dim(geometry)]) == 1;
}

// The main store's innermost dims.
struct Run {
  int64_t length = 1, alignment = 1;
  bool is_aligned = false, starts_afresh = false;
};

Run run_of(const Geometry& geometry, size_t count) {
  const Geometry::Walk& store = geometry.walks()[geometry.main_store()];
  const std::vector<int> dims(store.order.begin(), store.order.begin() + count);
  Run run = {1, geometry.alignment_across(geometry.main_store(), dims)};
  for (const int dim : dims) run.length *= geometry.dims()[dim].extent;
  run.is_aligned = run.alignment * store.element_bytes % kVectorBytes == 0;
  run.starts_afresh =
      count > 0 && (run.is_aligned || run.length * store.element_bytes >= kShortestAlignedRowBytes);
  return run;
}

// Enough for the narrowest type to fill a vector, so that no access limits another.
int64_t lanes_of(const Geometry& geometry) {
  int narrowest = geometry.walks()[geometry.main_store()].element_bytes;
  for (const Geometry::Walk& walk : geometry.walks()) {
    if (is_unit_stride(geometry, walk) && !geometry.stores_to_peers())
      narrowest = std::min(narrowest, walk.element_bytes);
  }
  // Short rows that are misaligned are stored by element, and neighbours must share the sectors.
  const Geometry::Walk& store = geometry.walks()[geometry.main_store()];
  if (store.contiguous == store.order.size()) return kVectorBytes / narrowest;
  const Run run = run_of(geometry, store.contiguous);
  // In a short one, two vectors for a thread would mostly be cut.
  if (!run.is_aligned && run.length < kRowsPerAlignment * kVectorBytes / narrowest)
    narrowest = store.element_bytes;
  return run.starts_afresh
             ? kVectorBytes / narrowest
             : std::gcd<int64_t>(std::gcd(run.alignment, run.length), kVectorBytes / narrowest);
}

bool fills_gpu(const Geometry& geometry, const GpuProperties& gpu) {
  return geometry.points() / static_cast<double>(lanes_of(geometry)) >
         2.0 * gpu.multiprocessors * gpu.threads_per_multiprocessor;
}

int64_t unroll_of(const Geometry& geometry) {
  int64_t bytes = 0;
  for (const int access : sequence(geometry.walks().size())) {
    const Geometry::Walk& walk = geometry.walks()[access];
    // A small operand comes from the cache, and a conditional one may not come at all.
    const Access& load = geometry.body().accesses[access];
    if (load.is_store || walk.order.size() < geometry.dims().size() || walk.order.empty()) continue;
    const int64_t own = lanes_of(geometry) * walk.element_bytes;
    bytes = load.conditions.empty() ? bytes + own : std::max(bytes, own);
    // A lookup waits for memory twice over.
    if (!load.address.atoms(AtomKind::Lookup).empty() && !geometry.body().resizes)
      return kMostUnrolled / 2;
  }
  return bytes == 0 ? kMostUnrolled / 2 : std::min(ceil_div(kBytesInFlight, bytes), kMostUnrolled);
}

class PointwiseScheduler {
 public:
  explicit PointwiseScheduler(const Geometry& geometry)
      : geometry_(geometry),
        store_(geometry.walks()[geometry.main_store()]),
        lanes_(lanes_of(geometry)),
        loop_(geometry.domain()) {
    for (const Geometry::Dim& dim : geometry.dims()) axes_.push_back(dim.axis);
  }

  Schedule run(int threads, int64_t unroll) {
    const size_t run_dims =
        breaks_at_rows() ? std::min<size_t>(store_.contiguous, 1) : store_.contiguous;
    const AxisId lane = cut_into_vectors(run_dims);
    const LoopDomain::Parts by_thread = loop_.split(loop_.merge(axes_), threads);
    const LoopDomain::Parts by_block = loop_.split(by_thread.outer, unroll);
    loop_.bind(by_block.outer, Binding::Block);
    loop_.bind(by_block.inner, Binding::Unroll);
    loop_.bind(by_thread.inner, Binding::Thread);
    loop_.bind(lane, Binding::Vector);
    const Body& body = geometry_.body();
    return {body.resizes      ? "resize"
            : body.sums_terms ? "reduction"
                              : "pointwise",
            {{loop_, geometry_.body().stores()}},
            loop_.axis_count(),
            0,
            reason_};
  }

 private:
  int64_t inner_extent() const { return geometry_.dims()[inner_dim(geometry_)].extent; }

  // Whether vectors that ran on from row to row of the store would be scalar for some load.
  bool breaks_at_rows() const {
    if (store_.contiguous < 2 || inner_extent() % lanes_ == 0 ||
        inner_extent() <
            (lanes_ == kVectorBytes ? kRowsPerAlignment / 4 : kRowsPerAlignment) * lanes_)
      return false;
    return std::ranges::any_of(geometry_.walks(), [&](const Geometry::Walk& walk) {
      return walk.contiguous < 2 &&
             (is_unit_stride(geometry_, walk) || walk.strides[inner_dim(geometry_)] == 0) &&
             !walk.order.empty();
    });
  }

  // Replaces the store's last `run_dims` axes by an axis of vectors, and returns the axis of lanes.
  AxisId cut_into_vectors(size_t run_dims) {
    const auto [length, alignment, aligned, by_rows] = run_of(geometry_, run_dims);
    const size_t merged = by_rows ? run_dims : axes_.size();
    AxisId run = loop_.merge({axes_.end() - merged, axes_.end()});
    axes_.resize(axes_.size() - merged);
    if (by_rows && !aligned && !geometry_.body().scatters) {
      const int64_t unit = row_alignment(length * store_.element_bytes) / store_.element_bytes;
      run = loop_.align(run, geometry_.body().accesses[geometry_.main_store()].address, unit);
      const LoopDomain::Parts units = loop_.split(run, std::max(unit, lanes_));
      axes_.push_back(units.outer);
      run = units.inner;
      reason_ += ", and each row is aligned to the output";
    }
    const LoopDomain::Parts vectors = loop_.split(run, lanes_);
    axes_.push_back(vectors.outer);
    return vectors.inner;
  }

  const Geometry& geometry_;
  const Geometry::Walk& store_;
  int64_t lanes_;
  LoopDomain loop_;
  // What is left to deal to threads, outermost first.
  std::vector<AxisId> axes_;
  std::string reason_ = "the accesses agree on an order";
};

}  // namespace

int64_t row_alignment(int64_t row_bytes) {
  int64_t unit = kCacheLineBytes;
  while (unit > kVectorBytes && unit * kRowsPerAlignment > row_bytes) unit /= 2;
  return unit;
}

int pointwise_threads(const Geometry& geometry, const GpuProperties& gpu) {
  // Smaller blocks would end faster than a GPU can start them.
  if (fills_gpu(geometry, gpu)) return 256;
  const int usual = 128;
  if (std::ranges::any_of(geometry.dims(), &Geometry::Dim::run_time)) return usual;
  // A block size that divides literal sizes needs no guard.
  const auto vectors = static_cast<int64_t>(geometry.points()) / lanes_of(geometry);
  if (vectors <= usual)
    return static_cast<int>(std::max<int64_t>(
        1, ceil_div(static_cast<int64_t>(geometry.points()), lanes_of(geometry))));
  const auto dividing = static_cast<int>(std::gcd<int64_t>(usual, vectors));
  return dividing >= usual / 4 ? dividing : usual;
}

Schedule schedule_pointwise(const Geometry& geometry, int threads, const GpuProperties& gpu) {
  return PointwiseScheduler(geometry).run(threads,
                                          fills_gpu(geometry, gpu) ? unroll_of(geometry) : 1);
}

}  // namespace meshfuse
