#include "runtime/workspace.h"

#include "base/lifetimes.h"
#include "runtime/buffer_uses.h"

namespace meshfuse {

void lay_out_workspace(RankPlan& plan, size_t arguments) {
  plan.workspace_offsets.assign(plan.buffers.size(), 0);
  std::vector<std::set<BufferId>> used;
  std::vector<size_t> last_uses(plan.buffers.size());
  for (const RankPlan::Step& step : plan.steps) {
    BufferUses uses = uses_of(step);
    uses.reads.merge(uses.writes);
    for (const BufferId id : uses.reads) last_uses[id] = used.size();
    used.push_back(std::move(uses.reads));
  }
  std::map<BufferId, size_t> positions;
  std::vector<Lifetime> lifetimes;
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    // A kernel's result takes the place of what it is the last to read.
    std::set<BufferId> replaced;
    if (const auto* kernel = std::get_if<KernelStep>(&plan.steps[step])) {
      for (const auto& [read, written] : kernel->safe_in_place) {
        if (last_uses[read] == step && positions.contains(read) && !positions.contains(written) &&
            !kernel->elements_written.contains(read) && replaced.insert(read).second)
          positions[written] = positions[read];
      }
    }
    for (const BufferId id : used[step]) {
      const LocalBuffer& buffer = plan.buffers[id];
      const int64_t bytes = buffer.end * size_of(buffer.type);
      if (buffer.exposed_at) {
        plan.exposed_bytes = std::max(plan.exposed_bytes, *buffer.exposed_at + bytes);
        plan.workspace_offsets[id] = *buffer.exposed_at;
      } else if (!buffer.window && static_cast<size_t>(id) >= arguments) {
        if (positions.emplace(id, lifetimes.size()).second)
          lifetimes.push_back({bytes, step, step});
        lifetimes[positions[id]].last = step;
      }
    }
  }
  const Placed placed = place_by_lifetime(lifetimes);
  for (const auto& [id, position] : positions)
    plan.workspace_offsets[id] = placed.offsets[position];
  plan.workspace_bytes = placed.bytes;
}

}  // namespace meshfuse
