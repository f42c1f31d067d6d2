#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

namespace meshfuse {

struct Interval {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

/// A set of integers.
class Intervals {
 public:
  void add(Interval added) {
    if (added.size() <= 0) return;
    auto next = first_past(added.begin - 1);
    for (; next != ends_.end() && next->first <= added.end; next = ends_.erase(next))
      added = {std::min(added.begin, next->first), std::max(added.end, next->second)};
    ends_.emplace_hint(next, added.begin, added.end);
  }

  std::vector<Interval> within(Interval range) const {
    std::vector<Interval> found;
    for (auto run = first_past(range.begin);
         run != ends_.end() && std::max(run->first, range.begin) < range.end; ++run)
      found.push_back({std::max(run->first, range.begin), std::min(run->second, range.end)});
    return found;
  }

  void remove(Interval range) {
    for (const Interval& part : within(range)) {
      const auto run = ends_.extract(first_past(part.begin));
      add({run.key(), part.begin});
      add({part.end, run.mapped()});
    }
  }

  /// Removes at most `count` from the start of the first run that has `least`. There must be one.
  Interval take_first(int64_t least, int64_t count) {
    const auto [begin, end] = *std::ranges::find_if(
        ends_, [&](const auto& run) { return run.second - run.first >= least; });
    const Interval taken = {begin, begin + std::min(count, end - begin)};
    remove(taken);
    return taken;
  }

 private:
  // The first run that ends past `position`.
  std::map<int64_t, int64_t>::const_iterator first_past(int64_t position) const {
    const auto next = ends_.upper_bound(position);
    return next != ends_.begin() && std::prev(next)->second > position ? std::prev(next) : next;
  }

  // By where they begin. No two touch.
  std::map<int64_t, int64_t> ends_;
};

}  // namespace meshfuse
