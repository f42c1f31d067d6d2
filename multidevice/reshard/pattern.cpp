#include "reshard/pattern.h"

#include <algorithm>
#include <set>

#include "access/ownership.h"
#include "ir/layout.h"
#include "reshard/reduction.h"

namespace meshfuse {
namespace {

// A dimension's splits on either side, less those that divide nothing or that both start with.
struct Change {
  std::vector<Split> undone, made;
};

Change change_of(const Layout& source, const Layout& target, int dim) {
  Change change = {source.splits[dim], target.splits[dim]};
  std::erase_if(change.undone, [&](const Split& split) { return ranks_along(source, split) == 1; });
  std::erase_if(change.made, [&](const Split& split) { return ranks_along(target, split) == 1; });
  if (*source.mesh == *target.mesh) {
    const auto [undone, made] = std::ranges::mismatch(change.undone, change.made);
    change.undone.erase(change.undone.begin(), undone);
    change.made.erase(change.made.begin(), made);
  }
  return change;
}

bool is_even(const Layout& layout, int dim, int64_t extent) {
  for (const Split& split : layout.splits[dim]) {
    const int64_t ranks = ranks_along(layout, split);
    if (extent % ranks != 0) return false;
    extent /= ranks;
    if (split.kind == Split::Kind::Cyclic && ranks > 1 && extent % split.arguments[0].value() != 0)
      return false;
    if (split.kind == Split::Kind::Repeated) return false;
    if (split.kind == Split::Kind::Listed && split.arguments != std::vector<Size>(ranks, extent))
      return false;
  }
  return true;
}

}  // namespace

std::string_view collective_name(const Layout& source, const Layout& target, const Shape& shape) {
  if (resolves(source, target)) return reduction_name(source, target);
  if (target.preimage) return "send_recv";
  std::set<std::string> undone;
  std::set<std::string> made;
  for (const int dim : sequence(shape.size())) {
    const Change change = change_of(source, target, dim);
    if (change.undone.empty() && change.made.empty()) continue;
    if ((!change.undone.empty() && !change.made.empty()) || !is_even(source, dim, shape[dim]) ||
        !is_even(target, dim, shape[dim])) {
      return "send_recv";
    }
    for (const Split& split : change.undone) undone.insert(split.axis);
    for (const Split& split : change.made) made.insert(split.axis);
  }
  if (*source.mesh == *target.mesh) {
    if (made.empty() && !undone.empty()) return "all_gather";
    return undone == made && !made.empty() ? "all_to_all" : "send_recv";
  }
  if (source.mesh->size() == 1 && target.mesh->size() > 1)
    return made.empty() ? "broadcast" : "scatter";
  return target.mesh->size() == 1 && !undone.empty() ? "gather" : "send_recv";
}

std::optional<CollectiveKind> collective_kind(const Layout& source, const Layout& target,
                                              const Shape& shape) {
  using enum CollectiveKind;
  static const std::map<std::string_view, CollectiveKind> kinds = {
      {"all_gather", AllGather},
      {"broadcast", Broadcast},
      {"all_reduce", AllReduce},
      {"reduce_scatter", ReduceScatter},
      {"reduce", Reduce}};
  const auto found = kinds.find(collective_name(source, target, shape));
  return found == kinds.end() ? std::nullopt : std::optional(found->second);
}

std::vector<int> collective_ranks(const Layout& source, const Layout& target, const Shape& shape,
                                  int rank) {
  const CollectiveKind kind = *collective_kind(source, target, shape);
  const Mesh& mesh = kind == CollectiveKind::Broadcast ? *target.mesh : *source.mesh;
  std::vector<int> ranks;
  std::vector<int> axes = resolves(source, target) ? partial_axes(source) : std::vector<int>();
  std::optional<std::vector<int>> own = mesh.coordinates_of(rank);
  if (kind == CollectiveKind::Broadcast) {
    ranks = {source.mesh->rank_at(std::vector<int>(source.mesh->axes().size()))};
    axes = sequence(mesh.axes().size());
    if (rank == ranks[0]) own.emplace(axes.size());
  }
  for (int dim = 0; kind == CollectiveKind::AllGather && dim < std::ssize(shape); ++dim) {
    axes.append_range(axes_of(source, change_of(source, target, dim).undone));
  }
  if (!own) return {};
  for (const std::vector<int>& place : places_along(mesh, axes, *own)) {
    if (ranks.empty() || mesh.rank_at(place) != ranks[0]) ranks.push_back(mesh.rank_at(place));
  }
  return ranks;
}

bool messages_are_runs(const Layout& source, const Layout& target, const Shape& shape,
                       const std::vector<int>& order) {
  bool outermost = true;
  for (const int dim : order) {
    if (shape[dim] == 1) continue;
    const std::vector<Split> made = change_of(source, target, dim).made;
    if (!made.empty() && (!outermost || !gives_one_run(made))) return false;
    outermost = false;
  }
  return true;
}

}  // namespace meshfuse
