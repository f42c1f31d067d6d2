#include "reshard/reduction.h"

#include <algorithm>

#include "access/ownership.h"
#include "ir/layout.h"

namespace meshfuse {
namespace {

Layout with_longest_split(Layout layout, const std::vector<int>& axes, const Shape& shape) {
  std::vector<Split>& splits = layout.splits[std::ranges::max_element(shape) - shape.begin()];
  for (const int axis : axes) splits.push_back({layout.mesh->axes()[axis].name});
  return layout;
}

bool is_all_reduce(const Layout& source, const Layout& target) {
  return *source.mesh == *target.mesh && source.splits == target.splits;
}

}  // namespace

int addends_of(const Layout& source) {
  int size = 1;
  for (const int axis : partial_axes(source)) size *= source.mesh->axis_size(axis);
  return size;
}

bool resolves(const Layout& source, const Layout& target) {
  return !partial_axes(source).empty() && partial_axes(target).empty();
}

bool are_pending_alike(const Layout& a, const Layout& b) {
  return *a.mesh == *b.mesh && !partial_axes(a).empty() && partial_axes(a) == partial_axes(b) &&
         a.pending == b.pending;
}

Layout narrowed_layout(const Layout& source, const Layout& target, const Shape& shape) {
  const Mesh& mesh = *source.mesh;
  Layout narrowed = ownership_of(source);
  narrowed.order = source.order;
  if (replicas_of(source) == 1 || target.preimage || shape.empty()) return narrowed;
  std::vector<int> spare = unsplit_axes(source);
  for (const int axis : partial_axes(source)) std::erase(spare, axis);
  if (!(*target.mesh == mesh)) {
    if (elements_moved(source, target, shape) == 0 && target.mesh->size() == mesh.size())
      return narrowed;
    return with_longest_split(narrowed, spare, shape);
  }
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    std::vector<Split>& splits = narrowed.splits[dim];
    const std::vector<Split>& wanted = target.splits[dim];
    while (splits.size() < wanted.size() &&
           std::equal(splits.begin(), splits.end(), wanted.begin()) &&
           std::erase(spare, mesh.axis(wanted[splits.size()].axis)) > 0)
      splits.push_back(wanted[splits.size()]);
  }
  return narrowed;
}

Layout reduced_layout(const Layout& source, const Layout& target, const Shape& shape) {
  const Mesh& mesh = *source.mesh;
  Layout reduced = resolved(ownership_of(source));
  if (target.preimage) return reduced;
  if (target.mesh->size() == 1 && addends_of(source) == mesh.size() &&
      mesh.coordinates_of(target.mesh->rank_at(std::vector<int>(target.mesh->axes().size()))))
    return target;

  reduced.order = target.order;
  std::vector<int> left = partial_axes(source);
  const size_t count = left.size();
  for (size_t dim = 0; dim < shape.size() && *target.mesh == mesh; ++dim) {
    for (const Split& split : target.splits[dim]) {
      if (std::erase(left, mesh.axis(split.axis)) == 0) continue;
      // Listed sizes divide only what the target's earlier splits leave.
      std::vector<Split>& splits = reduced.splits[dim];
      const bool in_step = splits.size() < target.splits[dim].size() &&
                           &target.splits[dim][splits.size()] == &split &&
                           std::equal(splits.begin(), splits.end(), target.splits[dim].begin());
      splits.push_back(in_step ? split : Split{split.axis});
    }
  }
  // Where an exchange must follow, it may as well do the second half of an all-reduce.
  if (shape.empty() || (left.size() == count && elements_moved(reduced, target, shape) == 0))
    return reduced;
  return with_longest_split(reduced, left, shape);
}

std::string_view reduction_name(const Layout& source, const Layout& target) {
  if (target.mesh->size() == 1) return "reduce";
  return is_all_reduce(source, target) ? "all_reduce" : "reduce_scatter";
}

ReductionGroup reduction_group(const Layout& source, const Layout& target, const Shape& shape,
                               int rank) {
  ReductionGroup group;
  const std::optional<std::vector<int>> own = source.mesh->coordinates_of(rank);
  if (!own) return group;
  const bool alike = is_all_reduce(source, target);
  for (const std::vector<int>& place : places_along(*source.mesh, partial_axes(source), *own)) {
    group.ranks.push_back(source.mesh->rank_at(place));
    if (alike && !group.results.empty()) continue;
    const std::optional<std::vector<int>> to = target.mesh->coordinates_of(group.ranks.back());
    // A rank outside the target's mesh ends with nothing, even of a tensor with no dimensions.
    group.results.push_back(to ? overlap_between(source, target, shape, *own, *to)
                               : Overlap{{IndexMap()}, {}});
  }
  return group;
}

int64_t elements_moved_to_reduce(const Layout& source, const Layout& target, const Shape& shape) {
  const int64_t rounds = is_all_reduce(source, target) ? 2 : 1;
  return checked_mul(product(shape), rounds * (addends_of(source) - 1) * replicas_of(source));
}

}  // namespace meshfuse
