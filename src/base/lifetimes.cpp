#include "base/lifetimes.h"

#include <algorithm>
#include <map>

#include "base/host.h"
#include "base/integer.h"

namespace meshfuse {

namespace {

Placed first_fit(const std::vector<Lifetime>& lifetimes) {
  std::vector<int> order = sequence(lifetimes.size());
  std::ranges::stable_sort(order, {}, [&](int i) { return lifetimes[i].first; });
  Placed placed = {std::vector<int64_t>(lifetimes.size())};
  // From start to end, and by last step the starts.
  std::map<int64_t, int64_t> taken;
  std::multimap<size_t, int64_t> endings;
  for (const int i : order) {
    while (!endings.empty() && endings.begin()->first < lifetimes[i].first)
      taken.erase(endings.extract(endings.begin()).mapped());
    const int64_t bytes = round_up(std::max<int64_t>(lifetimes[i].bytes, 1), kBufferAlignment);
    int64_t start = 0;
    for (auto next = taken.begin(); next != taken.end() && next->first - start < bytes; ++next)
      start = next->second;
    endings.emplace(lifetimes[i].last, placed.offsets[i] = start);
    placed.bytes = std::max(placed.bytes, taken[start] = start + bytes);
  }
  return placed;
}

}  // namespace

// Which way leaves the smaller gaps depends on whether the large buffers come early or late.
Placed place_by_lifetime(const std::vector<Lifetime>& lifetimes) {
  std::vector<Lifetime> mirrored;
  for (const Lifetime& each : lifetimes) mirrored.push_back({each.bytes, ~each.last, ~each.first});
  return std::ranges::min(first_fit(lifetimes), first_fit(mirrored), {}, &Placed::bytes);
}

}  // namespace meshfuse
