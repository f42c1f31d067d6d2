#include "schedule/resize.h"

#include "access/addresses.h"

namespace meshfuse {
namespace {

// Parts run far apart in time, so each must write whole stretches of memory by itself.
constexpr int64_t kShortestRunBytes = 2048;
// Below this, testing for the source costs less than having more code.
constexpr int64_t kFewestPoints = int64_t{1} << 12;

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
    std::set<int64_t> ends(seams->second.upper_bound(0),
                           seams->second.lower_bound(stored.span.length));
    ends.insert(stored.span.length);
    std::vector<Task> parts;
    int64_t start = 0;
    for (const int64_t end : ends) {
      // Along the outermost dimension even a short part is written only once.
      const bool outermost =
          std::abs(stored.stride.value) * stored.span.length >= elements_in(main.storage);
      if (!outermost &&
          (end - start) * std::abs(stored.stride.value) * element_bytes < kShortestRunBytes) {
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

}  // namespace meshfuse
