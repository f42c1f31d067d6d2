#include <algorithm>

#include "base/lifetimes.h"
#include "runtime/rank_passes.h"

namespace meshfuse {

namespace {

// For each lifetime, the output that takes it, if any. Each takes one at a time.
std::vector<std::optional<BufferId>> find_lodgings(const std::vector<Lifetime>& lifetimes,
                                                   const std::map<BufferId, Lifetime>& outputs) {
  constexpr int64_t kLeastBytes = int64_t{1} << 20;
  std::multimap<int64_t, std::pair<BufferId, std::vector<Lifetime>>> by_size;
  for (const auto& [id, own] : outputs) by_size.insert({own.bytes, {id, {own}}});
  std::vector<int> order = sequence(lifetimes.size());
  std::ranges::stable_sort(order, std::greater(), [&](int i) {
    return std::pair(lifetimes[i].bytes, lifetimes[i].last - lifetimes[i].first);
  });
  std::vector<std::optional<BufferId>> found(lifetimes.size());
  for (const int i : order) {
    const Lifetime& guest = lifetimes[i];
    if (guest.bytes < kLeastBytes) break;
    const auto overlaps = [&](const Lifetime& other) {
      return guest.first <= other.last && other.first <= guest.last;
    };
    const auto host = std::find_if(
        by_size.lower_bound(guest.bytes), by_size.end(),
        [&](const auto& entry) { return std::ranges::none_of(entry.second.second, overlaps); });
    if (host == by_size.end()) continue;
    host->second.second.push_back(guest);
    found[i] = host->second.first;
  }
  return found;
}

}  // namespace

void lay_out_workspace(RankPlan& plan, size_t arguments, const std::vector<BufferId>& lodgings) {
  plan.workspace_offsets.assign(plan.buffers.size(), 0);
  std::vector<std::set<BufferId>> used;
  std::vector<size_t> last_uses(plan.buffers.size());
  while (used.size() < plan.steps.size()) {
    BufferUses uses = uses_of(plan.steps, used.size());
    uses.reads.merge(uses.writes);
    for (const BufferId id : uses.reads) last_uses[id] = used.size();
    used.push_back(std::move(uses.reads));
  }
  std::map<BufferId, size_t> positions;
  std::vector<Lifetime> lifetimes;
  std::map<BufferId, Lifetime> outputs;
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
      } else if (std::ranges::binary_search(lodgings, id)) {
        outputs.try_emplace(id, Lifetime{bytes, step, plan.steps.size()});
      }
    }
  }
  const std::vector<std::optional<BufferId>> hosts = find_lodgings(lifetimes, outputs);
  std::vector<Lifetime> others;
  std::vector<size_t> among_others;
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    among_others.push_back(others.size());
    if (!hosts[i]) others.push_back(lifetimes[i]);
  }
  const Placed placed = place_by_lifetime(others);
  for (const auto& [id, position] : positions) {
    plan.buffers[id].lodges_in = hosts[position];
    if (!hosts[position]) plan.workspace_offsets[id] = placed.offsets[among_others[position]];
  }
  plan.workspace_bytes = placed.bytes;
}

}  // namespace meshfuse
