#include "schedule/segments.h"

#include <bit>

#include "base/gpu.h"
#include "ir/ops/reduce.h"

namespace meshfuse {
namespace {

constexpr int64_t kFewestIdsInPart = 256;
constexpr int64_t kMostParts = 4096;
// Every owner reads every id of its part, so there are only as many as fill a GPU.
constexpr int64_t kElementsAtOnce = int64_t{1} << 18;
constexpr int64_t kFewestIdsForOwner = 64;
constexpr int64_t kThreads = 128;

}  // namespace

int64_t parts_of_ids(int64_t ids, int64_t slots) {
  return std::clamp<int64_t>(ids / std::max(slots, kFewestIdsInPart), 1, kMostParts);
}

void deal_slots(Task& task, const Graph& graph) {
  const Task::Result& result = task.results[0];
  const int dim = reduced_dims(graph[result.value], graph)[0];
  const int slots = result.axes[dim + 1];
  if (slots == kNoAxis) return;
  int64_t ids = 1;
  int64_t others = 1;
  for (const int axis : sequence(task.extents.size())) {
    if (axis != slots)
      (task.reductions.roles[axis] == Role::Along ? ids : others) *= task.extents[axis].value;
  }
  if (result.axes[dim] != kNoAxis) ids /= task.extents[result.axes[dim]].value;
  const int64_t owners =
      std::min({kElementsAtOnce / others, ids / kFewestIdsForOwner, task.extents[slots].value});
  task.window[slots] =
      interval(0, static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(owners, 1))));
}

Schedule schedule_segments(const Body& body, const Task& task) {
  const Access& totals = body.accesses[body.stores()[0]];
  LoopDomain loop(body);
  std::vector<AxisId> ids;
  std::vector<AxisId> owned;
  std::optional<AxisId> run;
  for (const int axis : sequence(body.axes.size())) {
    const Role role = task.reductions.roles[body.axes[axis].task_axis];
    if (role == Role::Across && body.stride(totals, axis).is(1)) {
      run = axis;
    } else if (role != Role::Part) {
      (role == Role::Along ? ids : owned).push_back(axis);
    }
  }
  const AxisId along_run = run ? *run : loop.merge({});
  const LoopDomain::Parts vectors =
      loop.split(along_run, std::gcd<int64_t>(kVectorBytes / size_of(totals.type),
                                              loop.extent(along_run).known_divisor()));
  owned.push_back(vectors.outer);
  const AxisId all_owned = loop.merge(owned);
  const LoopDomain::Parts threads =
      loop.split(all_owned, std::min(kThreads, loop.extent(all_owned).range().high));
  const LoopDomain::Parts parts = loop.split_outer(loop.merge(ids), body.parts());
  loop.bind(loop.as_parts(parts.outer), Binding::Block);
  loop.bind(threads.outer, Binding::Block);
  loop.bind(threads.inner, Binding::Thread);
  loop.bind(parts.inner, Binding::Serial);
  loop.bind(vectors.inner, Binding::Vector);
  return {"reduction",
          {{loop, body.stores()}},
          loop.axis_count(),
          0,
          "each thread owns some slots, and adds their terms in the ids' order"};
}

}  // namespace meshfuse
