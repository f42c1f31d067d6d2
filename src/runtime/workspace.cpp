#include "runtime/workspace.h"

#include "base/lifetimes.h"
#include "runtime/buffer_uses.h"

namespace meshfuse {

void lay_out_workspace(RankPlan& plan, size_t arguments) {
  plan.workspace_offsets.assign(plan.buffers.size(), 0);
  std::map<BufferId, size_t> positions;
  std::vector<Lifetime> lifetimes;
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    BufferUses uses = uses_of(plan.steps[step]);
    uses.reads.merge(uses.writes);
    for (const BufferId id : uses.reads) {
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
