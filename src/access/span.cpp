#include "access/span.h"

#include <algorithm>

#include "base/integer.h"

namespace meshfuse {
namespace {

// Appends what lies of `span` in [low, high): a cut first run, whole runs and a cut last run.
void clip(const Span& span, int64_t low, int64_t high, std::vector<Span>& out) {
  const int64_t step = span.count == 1 ? span.length : span.step;
  const auto cut_run = [&](int64_t run) {
    const int64_t start = std::max(low, span.start + run * step);
    const int64_t end = std::min(high, span.start + run * step + span.length);
    if (run >= 0 && run < span.count && start < end) out.push_back(interval(start, end - start));
  };
  const int64_t first = std::max<int64_t>(0, ceil_div(low - span.start, step));
  const int64_t last = std::min(span.count - 1, floor_div(high - span.start - span.length, step));
  cut_run(first - 1);
  if (first <= last)
    out.push_back({span.start + first * step, span.length, step, last - first + 1});
  if (last + 1 >= first) cut_run(last + 1);
}

// Appends the overlap within [low, high), by clipping `fine` to each run of `coarse`.
void intersect_by_runs(const Span& coarse, const Span& fine, int64_t low, int64_t high,
                       std::vector<Span>& out) {
  std::vector<Span> parts;
  clip(coarse, low, high, parts);
  for (const Span& part : parts) {
    for (int64_t run = 0, start = part.start; run < part.count; ++run, start += part.step) {
      clip(fine, start, start + part.length, out);
    }
  }
}

// `part` of `own`, carried over to the paired span.
Span carry(const Span& part, const Span& own, const Span& paired) {
  const auto image = [&](int64_t index) {
    const auto [run, place] = locate(own, index);
    return paired.start + run * paired.step + place;
  };
  const int64_t start = image(part.start);
  return {start, part.length, part.count > 1 ? image(part.start + part.step) - start : part.length,
          part.count};
}

// Joins runs that follow each other on both lines.
IndexMap tidy(const IndexMap& map) {
  IndexMap tidied;
  for (SpanPair pair : map) {
    if (pair.from.count == 1 ||
        (pair.from.step == pair.from.length && pair.to.step == pair.to.length)) {
      pair = {interval(pair.from.start, pair.from.size()), interval(pair.to.start, pair.to.size())};
    }
    SpanPair* last = tidied.empty() ? nullptr : &tidied.back();
    if (last != nullptr && last->from.count == 1 && pair.from.count == 1 &&
        last->from.end() == pair.from.start && last->to.end() == pair.to.start) {
      const int64_t length = last->from.length + pair.from.length;
      *last = {interval(last->from.start, length), interval(last->to.start, length)};
    } else {
      tidied.push_back(pair);
    }
  }
  return tidied;
}

}  // namespace

std::vector<Span> intersect(const Span& a, const Span& b) {
  std::vector<Span> out;
  const int64_t low = std::max(a.start, b.start);
  const int64_t high = std::min(a.end(), b.end());
  if (a.size() == 0 || b.size() == 0 || low >= high) return out;
  const bool a_is_coarse = a.count == 1 || (b.count > 1 && a.step >= b.step);
  const Span& coarse = a_is_coarse ? a : b;
  const Span& fine = a_is_coarse ? b : a;
  // The overlap repeats after this many runs of `fine`. Take whichever form has fewer spans.
  const int64_t fine_runs = coarse.count == 1 ? 1 : coarse.step / std::gcd(coarse.step, fine.step);
  if (fine_runs >= coarse.count) {
    intersect_by_runs(coarse, fine, low, high, out);
    return out;
  }
  const int64_t period = checked_mul(fine_runs, fine.step);
  std::vector<Span> first_period;
  intersect_by_runs(coarse, fine, low, std::min(high, low + period), first_period);
  for (const Span& part : first_period) {
    for (int64_t run = 0, start = part.start; run < part.count; ++run, start += part.step) {
      clip({start, part.length, period, ceil_div(high - start, period)}, low, high, out);
    }
  }
  return out;
}

std::pair<int64_t, int64_t> locate(const Span& span, int64_t index) {
  const int64_t run = span.count == 1 ? 0 : floor_div(index - span.start, span.step);
  return {run, index - span.start - run * span.step};
}

int64_t size_of(const IndexMap& map) {
  int64_t size = 0;
  for (const SpanPair& pair : map) size += pair.from.size();
  return size;
}

IndexMap inverse(IndexMap map) {
  for (SpanPair& pair : map) std::swap(pair.from, pair.to);
  return map;
}

IndexMap part_of(const IndexMap& map, int64_t begin, int64_t end) {
  IndexMap kept;
  int64_t position = 0;
  for (const SpanPair& pair : map) {
    const Span counted = {position, pair.from.length, pair.from.length, pair.from.count};
    for (const Span& part : intersect(counted, interval(begin, end - begin)))
      kept.push_back({carry(part, counted, pair.from), carry(part, counted, pair.to)});
    position += counted.size();
  }
  return kept;
}

IndexMap compose(const IndexMap& first, const IndexMap& second) {
  IndexMap map;
  for (const SpanPair& a : first) {
    for (const SpanPair& b : second) {
      for (const Span& common : intersect(a.to, b.from)) {
        map.push_back({carry(common, a.to, a.from), carry(common, b.from, b.to)});
      }
    }
  }
  return tidy(map);
}

}  // namespace meshfuse
