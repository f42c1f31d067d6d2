#include "schedule/geometry.h"

#include <algorithm>

namespace meshfuse {
namespace {

// These stand for steps whose size is read from memory. Neither is one, so neither makes vectors.
constexpr int64_t kNearby = 2;
constexpr int64_t kFarApart = int64_t{1} << 40;

}  // namespace

int64_t typical(Expr stride, const Body& body) {
  if (stride.is_constant()) return stride.constant().value;
  if (!stride.atoms(AtomKind::Lookup).empty())
    return stride.known_divisor() == 1 && stride.range().high <= kMostPickedNearby ? kNearby
                                                                                   : kFarApart;
  // A rotation may wrap around at the very first step.
  Evaluation at = body.table.at(0);
  int64_t first = at(stride);
  for (const Body::Axis& axis : body.axes)
    at.set(axis.variable, std::min<int64_t>(1, axis.variable.range().high - 1));
  const int64_t second = at(stride);
  if (second != 0 && std::abs(second) < std::abs(first)) first = second;
  return first != 0 ? first : stride.range().high;
}

Geometry::Geometry(const Body& body) : body_(body), domain_(body) {
  const std::vector<int> axes = sequence(body.axes.size());
  std::vector<std::vector<Expr>> strides;
  for (const Access& access : body.accesses) {
    std::vector<Expr>& own = strides.emplace_back();
    Substitution at_origin;
    double bytes = size_of(access.type);
    for (const int axis : axes) {
      own.push_back(body.stride(access, axis));
      at_origin.set(body.axes[axis].variable, body.pool->constant(0));
      if (!own.back().is(0)) bytes *= static_cast<double>(body.axes[axis].extent.range().high);
    }
    walks_.push_back(
        {size_of(access.type), bytes, {}, {}, at_origin(access.address).known_divisor(), {}, 0});
    if (access.is_store && (main_store_ < 0 || bytes > walks_[main_store_].bytes)) {
      main_store_ = static_cast<int>(walks_.size()) - 1;
    }
  }

  // Ids are needed for addresses, before any barrier.
  for (const Operation& operation : body.operations) {
    if (!operation.is_access() || operation.lookups.empty()) continue;
    const std::vector<bool> needed = body.needed_by({operation.which});
    for (size_t id = 0; id < needed.size(); ++id) {
      const Operation& earlier = body.operations[id];
      if (needed[id] && earlier.is_access() && &earlier != &operation)
        walks_[earlier.which].can_be_staged = false;
    }
  }

  // Whether a step along `outer` is a whole pass along `inner`.
  const auto follows = [&](const std::vector<Expr>& own, int outer, int inner) {
    const Expr extent = body.axes[inner].extent;
    return extent.is_constant() && (own[outer] - own[inner] * extent).is(0);
  };
  std::vector<int> order;
  for (const int axis : axes) {
    if (!body.axes[axis].unrolled) {
      order.push_back(axis);
      continue;
    }
    domain_.bind(axis, Binding::Unroll);
    for (size_t access = 0; access < walks_.size(); ++access) {
      walks_[access].base_divisor =
          std::gcd(walks_[access].base_divisor, strides[access][axis].known_divisor());
    }
  }
  // Keys that follow each other are likely to name neighbours.
  const auto distance = [&](int axis) {
    const Expr stride = strides[main_store_][axis];
    const bool is_keyed = body.scatters && !stride.is_constant();
    return std::abs(is_keyed ? stride.terms()[0].coefficient.value : typical(stride, body));
  };
  std::ranges::stable_sort(order, std::greater(), distance);
  std::vector<std::vector<int>> groups;
  for (const int axis : order) {
    const bool joins = !groups.empty() && std::ranges::all_of(strides, [&](const auto& own) {
      return follows(own, groups.back().back(), axis);
    });
    if (!joins) groups.emplace_back();
    groups.back().push_back(axis);
  }
  for (const std::vector<int>& group : groups) {
    const AxisId axis = domain_.merge(group);
    const Expr extent = domain_.extent(axis);
    dims_.push_back(
        {axis, extent.range().high, !extent.is_constant() || extent.constant().run_time});
  }

  for (size_t access = 0; access < walks_.size(); ++access) {
    Walk& walk = walks_[access];
    for (const int dim : sequence(dims_.size())) {
      const Expr stride = strides[access][groups[dim].back()];
      walk.strides.push_back(typical(stride, body));
      walk.stride_divisors.push_back(stride.known_divisor());
      if (!stride.is(0)) walk.order.insert(walk.order.begin(), dim);
    }
    std::ranges::stable_sort(walk.order, {}, [&](int dim) { return std::abs(walk.strides[dim]); });
    for (const int axis : axes) {
      const auto varies = [&](Expr condition) {
        return condition.depends_on(body.axes[axis].variable);
      };
      const Conditions& conditions = body.accesses[access].conditions;
      if (strides[access][axis].is(0) && std::ranges::any_of(conditions, varies))
        walk.can_be_staged = false;
    }
    const int64_t first = walk.order.empty() ? 0 : walk.strides[walk.order[0]];
    if (first != 1 && (first != -1 || body.accesses[access].is_store)) continue;
    for (walk.contiguous = 1; walk.contiguous < walk.order.size(); ++walk.contiguous) {
      if (!follows(strides[access], groups[walk.order[walk.contiguous]].back(),
                   groups[walk.order[walk.contiguous - 1]].front())) {
        break;
      }
    }
  }
}

double Geometry::points() const {
  auto points = static_cast<double>(body_.table.pieces());
  for (const Dim& dim : dims_) points *= static_cast<double>(dim.extent);
  return points;
}

int64_t Geometry::alignment_across(int access, const std::vector<int>& dims) const {
  const Walk& walk = walks_[access];
  int64_t divisor = std::gcd(walk.base_divisor, int64_t{kSectorBytes});
  for (const int dim : walk.order) {
    if (!contains(dims, dim)) divisor = std::gcd(divisor, walk.stride_divisors[dim]);
  }
  return divisor;
}

}  // namespace meshfuse
