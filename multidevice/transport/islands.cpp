#include "transport/islands.h"

#include <algorithm>
#include <map>

#include "base/check.h"
#include "base/integer.h"
#include "kernel/meeting.h"

namespace meshfuse {

Islands form_islands(const Machine& machine, const std::vector<Reach>& reaches,
                     std::string& problem) {
  Islands formed;
  std::map<int, std::vector<std::vector<int>>> by_host;
  for (const int rank : sequence(reaches.size())) {
    const auto is_apart = [&](int other) {
      const bool reaches_it = std::ranges::binary_search(reaches[rank].ranks, other);
      if (reaches_it && std::ranges::binary_search(reaches[other].ranks, rank)) return false;
      problem = formatted("ranks {} and {} cannot map each other's memory: {}", other, rank,
                          reaches[reaches_it ? other : rank].reason);
      return true;
    };
    std::vector<std::vector<int>>& islands = by_host[machine.host_of(rank)];
    auto island = std::ranges::find_if(islands, [&](const std::vector<int>& members) {
      return members.size() < kMostPeers && std::ranges::none_of(members, is_apart);
    });
    if (island == islands.end()) island = islands.emplace(island);
    formed.numbers.push_back(static_cast<int>(island->size()));
    island->push_back(rank);
    formed.first_ranks.push_back(island->front());
  }
  return formed;
}

std::vector<int> island_of(int rank, const Islands& islands) {
  std::vector<int> ranks = sequence(islands.first_ranks.size());
  std::erase_if(ranks,
                [&](int other) { return islands.first_ranks[other] != islands.first_ranks[rank]; });
  return ranks;
}

}  // namespace meshfuse
