#include "access/vectorize.h"

#include <algorithm>

#include "index/division.h"

namespace meshfuse {
namespace {

void add_once(std::vector<Expr>& list, Expr expr) {
  if (std::find(list.begin(), list.end(), expr) == list.end()) list.push_back(expr);
}

void add_condition(std::vector<Expr>& conditions, Expr condition) {
  condition = non_negative(condition);
  if (!condition.is(0)) add_once(conditions, condition);
}

// `step` is how far the address must move from lane to lane: 1, or 0 for a broadcast.
std::optional<VectorAccess> try_lanes(Expr address, const std::vector<Expr>& conditions,
                                      const UnrolledLoop& loop, int lanes, int step) {
  ExprPool& pool = address.pool();
  VectorAccess access;
  access.lanes = lanes;
  access.width = step == 0 ? 1 : lanes;
  access.group =
      lanes == loop.extent ? Expr() : pool.variable("group", {0, loop.extent / lanes - 1});
  const Expr lane = pool.variable("lane", {0, lanes - 1});
  Substitution by_lane;
  by_lane.set(loop.variable, access.group ? access.group * lanes + lane : lane);

  access.address = by_lane(address) - lane * step;
  if (access.address.depends_on(lane) || !residue(access.address, access.width).is(0))
    return std::nullopt;
  for (const Expr& original : conditions) {
    const Expr condition = non_negative(by_lane(original));
    const int64_t slope = condition.coefficient(lane).value;
    const Expr at_first = condition - lane * slope;
    if (std::abs(slope) > 1 || at_first.depends_on(lane)) return std::nullopt;
    if (slope == 0) {
      add_condition(access.conditions, at_first);
    } else {
      add_once(slope > 0 ? access.heads : access.tails, at_first);
    }
  }
  return access;
}

}  // namespace

void VectorAccess::widen_to_all_lanes() {
  for (const Expr& head : heads) add_condition(conditions, head + (lanes - 1));
  for (const Expr& tail : tails) add_condition(conditions, tail);
  // The first lane that a head lets in must not be past a tail.
  for (const Expr& head : heads) {
    for (const Expr& tail : tails) add_condition(conditions, head + tail);
  }
  heads.clear();
  tails.clear();
}

VectorAccess vectorize(Expr address, const std::vector<Expr>& conditions, int element_bytes,
                       const std::vector<UnrolledLoop>& loops) {
  VectorAccess best;
  best.address = address;
  for (const Expr& condition : conditions) add_condition(best.conditions, condition);
  for (int position = static_cast<int>(loops.size()); position-- > 0;) {
    const UnrolledLoop& loop = loops[position];
    if (!loop.is_vector) continue;
    const bool moves = address.depends_on(loop.variable);
    if (!moves && best.lanes > 1) continue;
    const auto widest =
        static_cast<int>(moves ? std::gcd(loop.extent, kVectorBytes / element_bytes) : loop.extent);
    for (int lanes = widest; lanes > best.width && loop.extent % lanes == 0; lanes /= 2) {
      std::optional<VectorAccess> access =
          try_lanes(address, conditions, loop, lanes, moves ? 1 : 0);
      if (!access) continue;
      best = *access;
      best.loop = position;
      if (!moves) best.widen_to_all_lanes();
      break;
    }
  }
  return best;
}

}  // namespace meshfuse
