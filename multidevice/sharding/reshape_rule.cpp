// A reshape keeps the row-major position of each element, so a split is carried as what it does to
// positions, and then written on whichever new dimension can say the same.
#include <algorithm>
#include <utility>

#include "access/ownership.h"
#include "ir/layout.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

// Dimensions [begin, end) of a shape.
struct Group {
  const Shape& shape;
  size_t begin, end;

  int64_t inside(size_t dim) const {
    return std::accumulate(shape.begin() + dim + 1, shape.begin() + end, int64_t{1}, checked_mul);
  }
  // The first that has more than one element, or else the last.
  size_t leading() const {
    size_t dim = begin;
    while (dim + 1 < end && shape[dim] == 1) ++dim;
    return dim;
  }
};

// A split that deals blocks of `unit` positions to its ranks in turn.
struct Deal {
  std::string axis;
  int64_t ranks, unit;
};

// The size of the blocks that a split deals, unless its parts are unequal in another way.
std::optional<int64_t> block_of(const Split& split, int64_t extent, int64_t ranks) {
  if (split.kind == Split::Kind::Cyclic) return split.arguments[0].value();
  if (split.kind == Split::Kind::Repeated) return std::nullopt;
  const bool even =
      extent % ranks == 0 && (split.kind != Split::Kind::Listed ||
                              split.arguments == std::vector<Size>(ranks, extent / ranks));
  return even || split.kind == Split::Kind::Block ? std::optional(ceil_div(extent, ranks))
                                                  : std::nullopt;
}

// Outermost first. Only the outermost of all may stop within a round.
std::optional<std::vector<Deal>> as_deals(const Layout& layout, const Group& from) {
  std::vector<Deal> all;
  for (size_t dim = from.begin; dim < from.end; ++dim) {
    std::vector<Deal> deals;
    int64_t extent = from.shape[dim];
    for (const Split& split : layout.splits[dim]) {
      const int64_t ranks = ranks_along(layout, split);
      const std::optional<int64_t> block = block_of(split, extent, ranks);
      if (!block) return std::nullopt;
      const bool may_stop = dim <= from.leading() && layout.splits[dim].size() == 1;
      if (extent % checked_mul(*block, ranks) != 0 && !may_stop) return std::nullopt;
      // The block counts indices that earlier splits left. Those inside it lie among others'
      // shares.
      int64_t unit = *block * from.inside(dim);
      size_t place = 0;
      for (; place < deals.size() && deals[place].unit <= unit && unit % deals[place].unit == 0;
           ++place)
        unit *= deals[place].ranks;
      if (place < deals.size() && deals[place].unit % (unit * ranks) != 0) return std::nullopt;
      deals.insert(deals.begin() + place, {split.axis, ranks, unit});
      extent /= ranks;
    }
    all.insert(all.end(), deals.rbegin(), deals.rend());
  }
  return all;
}

// The plainest split that deals blocks of this size.
Split dealing(const Deal& deal, int64_t block, int64_t extent) {
  if (ceil_div(extent, deal.ranks) == block) return {deal.axis};
  if (block * deal.ranks < extent) return {deal.axis, Split::Kind::Cyclic, {block}};
  Split listed = {deal.axis, Split::Kind::Listed};
  for (int64_t part = 0; part < deal.ranks; ++part)
    listed.arguments.emplace_back(std::clamp<int64_t>(extent - part * block, 0, block));
  return listed;
}

bool write_deals(const std::vector<Deal>& deals, const Group& to, Splits& splits) {
  Shape left = to.shape;
  for (const Deal& deal : deals) {
    size_t dim = to.leading();
    while (deal.unit % to.inside(dim) != 0) ++dim;
    const int64_t block = deal.unit / to.inside(dim);
    if (left[dim] % (block * deal.ranks) != 0 && (dim != to.leading() || !splits[dim].empty()))
      return false;
    splits[dim].push_back(dealing(deal, block, left[dim]));
    left[dim] /= deal.ranks;
  }
  // A later split cannot take an even share of what an uneven one leaves.
  const std::vector<Split>& leading = splits[to.leading()];
  return leading.size() < 2 ||
         to.shape[to.leading()] * to.inside(to.leading()) % (deals[0].unit * deals[0].ranks) == 0;
}

// A split that deals runs of these many positions to its ranks in turn.
struct Runs {
  std::string axis;
  std::vector<int64_t> lengths;

  int64_t period() const { return std::accumulate(lengths.begin(), lengths.end(), int64_t{0}); }
};

// The indices that one part takes of a dimension's outermost split, which deals one run to each.
Span outer_part(const Layout& layout, const Group& from, size_t dim, int part) {
  std::vector<int> place(layout.mesh->axes().size());
  place[layout.mesh->axis(layout.splits[dim][0].axis)] = part;
  const Span span = parts_along(layout, static_cast<int>(dim), from.shape[dim], place)[0];
  const int64_t start = std::min(span.start, from.shape[dim]);
  return interval(start, std::min(span.length, from.shape[dim] - start));
}

std::optional<std::vector<Runs>> as_runs(const Layout& layout, const Group& from) {
  std::vector<Runs> all;
  for (size_t dim = from.begin; dim < from.end; ++dim) {
    for (const Split& split : layout.splits[dim]) {
      const bool repeats = !gives_one_run({split});
      if (!repeats && &split != layout.splits[dim].data()) return std::nullopt;
      Runs runs = {split.axis, {}};
      for (const int part : sequence(ranks_along(layout, split))) {
        const int64_t length = repeats ? split.arguments[part % split.arguments.size()].value()
                                       : outer_part(layout, from, dim, part).length;
        runs.lengths.push_back(checked_mul(length, from.inside(dim)));
      }
      // It must make whole rounds of all that the splits before it leave.
      const auto is_whole = [&](int64_t length) { return length % runs.period() == 0; };
      if (!is_whole(from.shape[dim] * from.inside(dim)) ||
          (!all.empty() && !std::ranges::all_of(all.back().lengths, is_whole)))
        return std::nullopt;
      all.push_back(std::move(runs));
    }
  }
  return all;
}

bool write_runs(const std::vector<Runs>& all, const Group& to, Splits& splits) {
  for (const Runs& runs : all) {
    const auto holds = [&](size_t dim) {
      return to.shape[dim] * to.inside(dim) % runs.period() == 0 &&
             std::ranges::all_of(runs.lengths,
                                 [&](int64_t length) { return length % to.inside(dim) == 0; });
    };
    size_t dim = to.leading();
    while (dim < to.end && !holds(dim)) ++dim;
    if (dim == to.end) return false;
    const bool once = splits[dim].empty() && to.shape[dim] * to.inside(dim) == runs.period();
    Split& split = splits[dim].emplace_back(
        Split{runs.axis, once ? Split::Kind::Listed : Split::Kind::Repeated});
    for (const int64_t length : runs.lengths) split.arguments.emplace_back(length / to.inside(dim));
  }
  return true;
}

bool carry_group(const Layout& layout, const Group& from, const Group& to, Splits& splits) {
  size_t divided = 0;
  for (size_t dim = from.begin; dim < from.end; ++dim)
    divided += layout.splits[dim].empty() ? 0 : 1;
  if (divided == 0) return true;
  if (to.begin == to.end) return false;
  const size_t own = from.leading();
  if (divided == 1 && !layout.splits[own].empty() && from.shape[own] == to.shape[to.leading()]) {
    splits[to.leading()] = layout.splits[own];
    return true;
  }
  const std::optional<std::vector<Deal>> deals = as_deals(layout, from);
  if (deals && write_deals(*deals, to, splits)) return true;
  std::fill(splits.begin() + to.begin, splits.begin() + to.end, std::vector<Split>());
  const std::optional<std::vector<Runs>> runs = as_runs(layout, from);
  return runs && write_runs(*runs, to, splits);
}

// The split of the leading dimension whose boundaries are nearest to those of the outermost one.
Split nearest(const Layout& layout, const Group& from, const Group& to) {
  const size_t dim = from.leading();
  const Split& outer = layout.splits[dim][0];
  const int64_t extent = to.shape[to.leading()];
  const int64_t unit = to.inside(to.leading());
  const int64_t block = ceil_div(extent, ranks_along(layout, outer));
  Split listed = {outer.axis, Split::Kind::Listed};
  int64_t covered = 0;
  bool is_in_blocks = true;
  for (const int part : sequence(ranks_along(layout, outer))) {
    const int64_t positions = outer_part(layout, from, dim, part).end() * from.inside(dim);
    const int64_t end = (positions + unit / 2) / unit;
    listed.arguments.emplace_back(end - std::exchange(covered, end));
    is_in_blocks = is_in_blocks && end == std::min(extent, block * (part + 1));
  }
  return is_in_blocks ? Split{outer.axis} : listed;
}

// Each group has the fewest dimensions that hold as many elements on both sides. Ones go with the
// group after them, or with the last.
std::vector<std::pair<Group, Group>> groups_of(const Shape& from, const Shape& to) {
  std::vector<std::pair<Group, Group>> groups;
  Group source = {from, 0, 0};
  Group target = {to, 0, 0};
  for (int64_t left = product(from); source.end < from.size() || target.end < to.size();) {
    source.begin = source.end;
    target.begin = target.end;
    int64_t taken = 1;
    int64_t given = 1;
    while (left > 1 && (taken != given || taken == 1))
      taken <= given ? taken *= from[source.end++] : given *= to[target.end++];
    left /= taken;
    if (left == 1) {
      source.end = from.size();
      target.end = to.size();
    }
    groups.emplace_back(source, target);
  }
  return groups;
}

std::optional<Splits> carry(const Layout& layout, const Shape& from, const Shape& to,
                            bool at_any_cost) {
  Splits splits(to.size());
  for (const auto& [source, target] : groups_of(from, to)) {
    if (carry_group(layout, source, target, splits)) continue;
    if (!at_any_cost) return std::nullopt;
    std::fill(splits.begin() + target.begin, splits.begin() + target.end, std::vector<Split>());
    // Each mesh axis takes a dimension of its own, from the outermost on, while there is one.
    size_t next = target.leading();
    for (size_t dim = source.begin; dim < source.end; ++dim) {
      for (const Split& split : layout.splits[dim]) {
        if (next == target.end) break;
        const bool leads = dim == source.leading() && next == target.leading();
        splits[next++].push_back(leads && gives_one_run({split}) ? nearest(layout, source, target)
                                                                 : Split{split.axis});
      }
    }
  }
  return splits;
}

}  // namespace

std::optional<Splits> reshaped_splits(const Layout& layout, const Shape& from, const Shape& to,
                                      bool at_any_cost) {
  if (product(from) == 0) return Splits(to.size());
  if (from == to) return layout.splits;
  if (std::optional<Splits> splits = carry(layout, from, to, /*at_any_cost=*/false)) return splits;
  // A split over one rank divides nothing, and can be dropped.
  Layout divided = layout;
  for (std::vector<Split>& splits : divided.splits) {
    std::erase_if(splits, [&](const Split& split) { return ranks_along(layout, split) == 1; });
  }
  return carry(divided, from, to, at_any_cost);
}

Shape merged_shape(const Shape& from, const Shape& to) {
  Shape merged;
  for (const auto& [source, target] : groups_of(from, to))
    merged.push_back(product({from.begin() + source.begin, from.begin() + source.end}));
  return merged;
}

}  // namespace meshfuse
