#include "runtime/workspace.h"

#include <algorithm>

#include "base/host.h"

namespace meshfuse {
namespace {

std::set<BufferId> buffers_of(const RankPlan::Step& step) {
  if (const auto* kernel = std::get_if<KernelStep>(&step))
    return {kernel->lowered.buffers.begin(), kernel->lowered.buffers.end()};
  if (const auto* product = std::get_if<LocalProduct>(&step))
    return {product->a, product->b, product->c, product->bias ? product->bias->first : product->c};
  std::set<BufferId> buffers;
  const auto note = [&](const LocalMessage& message) {
    if (message.elements > 0) buffers.insert(message.buffer);
  };
  for (const auto& [reshard, messages, collective] : std::get<LocalExchange>(step).parts) {
    if (collective) {
      note(collective->send);
      note(collective->receive);
    } else {
      std::for_each(messages.sends.begin(), messages.sends.end(), note);
      std::for_each(messages.receives.begin(), messages.receives.end(), note);
    }
  }
  return buffers;
}

}  // namespace

void lay_out_workspace(RankPlan& plan, size_t arguments) {
  std::vector<std::set<BufferId>> used;
  std::vector<size_t> last_step(plan.buffers.size());
  for (const RankPlan::Step& step : plan.steps) {
    used.push_back(buffers_of(step));
    std::erase_if(used.back(), [&](BufferId id) { return static_cast<size_t>(id) < arguments; });
    for (const BufferId id : used.back()) last_step[id] = used.size() - 1;
  }
  plan.workspace_offsets.assign(plan.buffers.size(), 0);
  std::vector<bool> is_placed(plan.buffers.size());
  // From start to end.
  std::map<int64_t, int64_t> taken;
  for (size_t step = 0; step < used.size(); ++step) {
    for (const BufferId id : used[step]) {
      if (is_placed[id]) continue;
      is_placed[id] = true;
      const LocalBuffer& buffer = plan.buffers[id];
      const int64_t bytes =
          round_up(std::max<int64_t>(buffer.end * size_of(buffer.type), 1), kBufferAlignment);
      int64_t start = 0;
      for (auto next = taken.begin(); next != taken.end() && next->first - start < bytes; ++next)
        start = next->second;
      plan.workspace_offsets[id] = start;
      plan.workspace_bytes = std::max(plan.workspace_bytes, taken[start] = start + bytes);
    }
    for (const BufferId id : used[step]) {
      if (last_step[id] == step) taken.erase(plan.workspace_offsets[id]);
    }
  }
}

}  // namespace meshfuse
