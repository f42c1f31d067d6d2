#include "schedule/resize.h"

#include <utility>

#include "access/addresses.h"

namespace meshfuse {
namespace {

// Parts run far apart in time, so each must write whole stretches of memory by itself.
constexpr int64_t kShortestRunBytes = 2048;
// In such a row, a part of that length around each seam is little.
constexpr int64_t kLongRowBytes = 16 * kShortestRunBytes;
// Below this, testing for the source costs less than having more code.
constexpr int64_t kFewestPoints = int64_t{1} << 12;
constexpr int64_t kMostUnrolledParts = 4;

int64_t shortest_stretch(const std::set<int64_t>& seams, int64_t length) {
  int64_t shortest = length - *seams.rbegin();
  for (int64_t start = 0; const int64_t seam : seams)
    shortest = std::min(shortest, seam - std::exchange(start, seam));
  return shortest;
}

}  // namespace

std::vector<Task> cut_at_seams(const Task& task, const Body& body) {
  const Task::Result& main = task.results[0];
  if (body.table.pieces() > 1 || !is_one_box(main.storage) ||
      elements_in(main.storage) < kFewestPoints)
    return {};
  const int element_bytes = size_of(body.accesses[body.stores()[0]].type);
  std::vector<Task> best;
  for (size_t dim = 0; dim < main.axes.size(); ++dim) {
    const auto seams = body.seams.find(main.axes[dim]);
    if (seams == body.seams.end()) continue;
    const Piece::Dim& stored = main.storage[0].dims[dim];
    // Along the outermost dimension even a short part is written only once.
    const int64_t step_bytes = std::abs(stored.stride.value) * element_bytes;
    const bool outermost =
        step_bytes * stored.span.length >= elements_in(main.storage) * element_bytes;
    // Every part starts on a cache line, so a seam within one gets a short part around it.
    int64_t unit = kCacheLineBytes / std::gcd<int64_t>(kCacheLineBytes, step_bytes);
    const bool is_long = step_bytes * stored.span.length >= kLongRowBytes;
    if (!outermost && is_long) unit = round_up(ceil_div(kShortestRunBytes, step_bytes), unit);
    // Long steps leave so few lines to share that the seams themselves will do.
    if (step_bytes > element_bytes && unit > 1 &&
        shortest_stretch(seams->second, stored.span.length) * step_bytes >= 2 * kShortestRunBytes)
      unit = 1;
    const int64_t last = floor_div(stored.span.length - unit, unit) * unit;
    std::set<int64_t> ends;
    for (const int64_t seam : seams->second) {
      for (const int64_t end : {floor_div(seam, unit) * unit, round_up(seam, unit)}) {
        if (std::min(end, last) > 0) ends.insert(std::min(end, last));
      }
    }
    ends.insert(stored.span.length);
    std::vector<Task> parts;
    int64_t start = 0;
    for (const int64_t end : ends) {
      if (!outermost && (end - start) * step_bytes < kShortestRunBytes) {
        parts.clear();
        break;
      }
      parts.push_back(task);
      parts.back().window[main.axes[dim]] = interval(start, end - start);
      start = end;
    }
    if (parts.size() > std::max<size_t>(best.size(), 1)) best = parts;
  }
  return best;
}

void unroll_across_seams(Body& body) {
  const Access& store = body.accesses[body.stores()[0]];
  for (const int axis : sequence(body.axes.size())) {
    const auto seams = body.seams.find(body.axes[axis].task_axis);
    const Expr extent = body.axes[axis].extent;
    if (seams == body.seams.end() || !extent.is_constant()) continue;
    const int64_t parts = std::ssize(seams->second) + 1;
    const Int size = floor_div(extent.constant(), Int(parts));
    std::set<int64_t> even;
    for (int64_t part = 1; part < parts; ++part) even.insert(part * size.value);
    const int64_t bytes =
        body.stride(store, axis).known_divisor() * size.value * size_of(store.type);
    if (parts > kMostUnrolledParts || !extent.is(parts * size.value) || even != seams->second ||
        bytes % kSectorBytes != 0)
      continue;
    body.split_axis(axis, size);
    body.axes[axis].unrolled = true;
    return;
  }
}

}  // namespace meshfuse
