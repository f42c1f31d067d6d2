#include "access/vectorize.h"

#include <algorithm>
#include <set>
#include <utility>
#include <variant>

namespace meshfuse {
namespace {

// One that never holds stays, as -1.
void add_condition(Conditions& conditions, Expr condition) {
  if (!require(conditions, condition)) add_once(conditions, condition.pool().constant(-1));
}

// The access for `lanes` iterations at once, aligned or not, or why there is none.
std::variant<VectorAccess, std::string> join_lanes(const ScalarAccess& scalar,
                                                   const UnrolledLoop& loop, int lanes) {
  ExprPool& pool = scalar.address.pool();
  VectorAccess access;
  access.group =
      lanes == loop.extent ? Expr() : pool.variable("group", {0, loop.extent / lanes - 1});
  const Expr lane = pool.variable("lane", {0, lanes - 1});
  Substitution by_lane;
  by_lane.set(loop.variable, access.group ? access.group * lanes + lane : lane);

  const Expr address = by_lane(scalar.address);
  const Int step = address.coefficient(lane);
  const int64_t least_step = scalar.kind == ScalarAccess::Kind::Plain ? 1 : -1;
  if ((address - lane * step).depends_on(lane))
    return formatted("its addresses are not consecutive within {} elements", lanes);
  if (step.value > 1 || step.value < least_step ||
      (step.value == 0 && scalar.kind != ScalarAccess::Kind::Load)) {
    if (step.value == 0) return std::string("it has one element for all of a thread's lanes");
    return formatted("its elements lie {} apart along the innermost loop", step.value);
  }
  access.lanes = lanes;
  access.width = step.value == 0 ? 1 : lanes;
  access.reversed = step.value < 0;
  const int64_t lowest_lane = access.reversed ? lanes - 1 : 0;
  access.address = address - lane * step - lowest_lane;
  for (const Expr& original : scalar.conditions) {
    // Freeing a condition of a quotient can scale its lane.
    Expr condition = non_negative(by_lane(original));
    if (std::abs(condition.coefficient(lane).value) > 1) condition = by_lane(original);
    const Int slope = condition.coefficient(lane);
    const Expr at_lowest = condition - lane * slope + slope * lowest_lane;
    if (std::abs(slope.value) > 1 || at_lowest.depends_on(lane))
      return formatted("a condition changes irregularly within {} elements", lanes);
    access.first_may_idle = access.first_may_idle || slope.value > 0;
    if (slope.value == 0) {
      add_condition(access.conditions, at_lowest);
    } else {
      add_once((slope.value > 0) != access.reversed ? access.heads : access.tails, at_lowest);
    }
  }
  if (access.width == 1) access.widen_to_all_lanes();
  return access;
}

void realign(VectorAccess& access, const ScalarAccess& scalar) {
  access.widen_to_all_lanes();
  access.shift = residue(access.address, access.width);
  access.address = access.address - access.shift;
  access.keep_within(scalar.lowest, scalar.highest);
  access.limit = "its rows are misaligned, so each vector is cut from two aligned ones";
}

// Lanes at fixed distances, such as every other element or each one twice, are picked out of
// aligned vectors if those are at most half as many.
std::optional<VectorAccess> pick_from_vectors(const ScalarAccess& scalar,
                                              const UnrolledLoop& loop) {
  const auto at_lane = [&](Expr expr, int64_t lane) {
    Substitution at;
    at.set(loop.variable, expr.pool().constant(lane));
    return at(expr);
  };
  const Expr first = at_lane(scalar.address, 0);
  std::vector<int64_t> distances;
  for (const int lane : sequence(loop.extent)) {
    const Expr distance = at_lane(scalar.address, lane) - first;
    if (!distance.is_constant()) return std::nullopt;
    distances.push_back(distance.constant().value);
  }
  const std::set<int64_t> distinct(distances.begin(), distances.end());
  for (int width = kVectorBytes / scalar.element_bytes; width > 1; width /= 2) {
    const Expr misalignment = residue(first + *distinct.begin(), width);
    if (!misalignment.is_constant()) continue;
    const int64_t start = *distinct.begin() - misalignment.constant().value;
    if (2 * ((*distinct.rbegin() - start) / width + 1) > std::ssize(distinct)) break;
    VectorAccess access;
    access.lanes = static_cast<int>(loop.extent);
    access.width = width;
    access.address = first + start;
    for (const int64_t distance : distances) access.offsets.push_back(distance - start);
    // The buffer's bounds stand in for the conditions that differ between lanes.
    for (const Expr& condition : scalar.conditions) {
      if (!non_negative(condition).depends_on(loop.variable))
        add_condition(access.conditions, condition);
    }
    access.first_may_idle = true;
    access.keep_within(scalar.lowest, scalar.highest);
    access.limit = "its elements are picked out of aligned vectors";
    return access;
  }
  return std::nullopt;
}

// The widest access along one loop, which may be no vector at all.
VectorAccess along(const ScalarAccess& scalar, const UnrolledLoop& loop) {
  const int full = kVectorBytes / scalar.element_bytes;
  VectorAccess failed;
  failed.limit = loop.extent % full == 0
                     ? "16 bytes is the most"
                     : formatted("the schedule gives a thread {} in a row", loop.extent);
  // Any number of lanes can read one element.
  for (auto lanes = static_cast<int>(loop.extent & -loop.extent); lanes > 1; lanes /= 2) {
    auto joined = join_lanes(scalar, loop, lanes);
    if (const auto* why = std::get_if<std::string>(&joined)) {
      if (lanes > full) continue;
      failed.limit = *why;
      if (!scalar.lowest || lanes != std::min<int64_t>(full, loop.extent)) continue;
      if (std::optional<VectorAccess> picked = pick_from_vectors(scalar, loop)) return *picked;
      continue;
    }
    auto& access = std::get<VectorAccess>(joined);
    if (access.width > full) continue;
    access.limit = access.width == 1 ? "a thread's lanes all read one element" : failed.limit;
    const int64_t alignment =
        std::gcd<int64_t>(residue(access.address, access.width).known_divisor(), access.width);
    if (alignment == access.width) {
      // A part of a vector is read by element, and the whole warp waits for that.
      if (scalar.lowest && (!access.heads.empty() || !access.tails.empty())) {
        access.widen_to_all_lanes();
        access.keep_within(scalar.lowest, scalar.highest);
      }
      return access;
    }
    // Two whole loads beat four or more narrow ones.
    if (scalar.lowest && lanes == full && 4 * alignment <= lanes) {
      realign(access, scalar);
      return access;
    }
    failed.limit = formatted("its address is a multiple of only {} element{}", alignment,
                             alignment == 1 ? "" : "s");
  }
  return failed;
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

void VectorAccess::keep_within(Expr lowest, Expr highest) {
  // A vector that holds a needed element lies within bounds that are aligned. One read beside it
  // need not.
  const bool reads_beside = shift || !offsets.empty();
  if (reads_beside || lowest.known_divisor() % width != 0) heads = {address - lowest};
  if (reads_beside || (highest + 1).known_divisor() % width != 0) tails = {highest - address};
}

VectorAccess vectorize(const ScalarAccess& access, const std::vector<UnrolledLoop>& loops) {
  VectorAccess best;
  best.limit = access.element_bytes == kVectorBytes ? "16 bytes is the most"
                                                    : "the schedule has no vector loop";
  bool tried = false;
  for (int position = static_cast<int>(loops.size()); position-- > 0;) {
    if (!loops[position].is_vector) continue;
    VectorAccess candidate = along(access, loops[position]);
    candidate.loop = position;
    if (!std::exchange(tried, true) ||
        std::pair(candidate.width, candidate.lanes) > std::pair(best.width, best.lanes))
      best = candidate;
  }
  if (best.lanes > 1) return best;
  best.loop.reset();
  best.address = access.address;
  for (const Expr& condition : access.conditions) add_condition(best.conditions, condition);
  return best;
}

}  // namespace meshfuse
