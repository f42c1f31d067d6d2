// A resized dimension stays sharded if some layout leaves every element that is kept with its
// owner.
#include <algorithm>
#include <numeric>
#include <utility>

#include "access/ownership.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

// A stretch of an operand that has a mesh.
struct Source {
  const Stretch<Size>& stretch;
  Layout layout;
  int64_t extent;
};

// From a rank's indices in an operand to the result's global ones.
IndexMap carried(const Stretch<Size>& stretch, const IndexMap& own) {
  const int64_t length = stretch.length.value();
  const Span from = {stretch.source.value(), 1, std::abs(stretch.step.value()), length};
  if (from.step == 1)
    return compose(own, {{interval(from.start, length), interval(stretch.start.value(), length)}});
  return compose(own, {{from, {stretch.start.value(), 1, 1, length}}});
}

// What the outermost split could become: blocks, a list, or cycles as long as the first run.
std::vector<Split> replacements(const Split& outer, std::vector<Source> sources,
                                const Resizing& resizing, const Mesh& mesh) {
  for (Source& source : sources) source.layout.splits[resizing.dim].resize(1);
  const int axis = mesh.axis(outer.axis);
  std::vector<Split> all = {{outer.axis}, {outer.axis, Split::Kind::Balanced}};
  std::vector<Size> counts;
  int64_t covered = 0;
  std::vector<int> place(mesh.axes().size());
  for (const int part : sequence(mesh.axis_size(axis))) {
    place[axis] = part;
    int64_t end = covered;
    for (const auto& [stretch, layout, extent] : sources) {
      for (const auto& [from, to] :
           carried(stretch, owned_indices(layout, resizing.dim, extent, place))) {
        if (part == 0 && all.size() == 2)
          all.push_back({outer.axis, Split::Kind::Cyclic, {to.start + to.length}});
        end = std::max(end, to.end());
      }
    }
    if (part + 1 == mesh.axis_size(axis)) end = resizing.extent.value();
    counts.emplace_back(end - std::exchange(covered, end));
  }
  all.insert(all.begin() + 2, {outer.axis, Split::Kind::Listed, counts});
  return all;
}

bool keeps_owners(const std::vector<Split>& splits, const std::vector<Source>& sources,
                  const Resizing& resizing, const Mesh& mesh) {
  for (const Split& split : splits) {
    const Size total = std::ranges::fold_left(split.arguments, Size(0), std::plus());
    if (split.kind == Split::Kind::Listed && (&split != splits.data() || total != resizing.extent))
      return false;
  }
  Layout result = replicated(mesh, 1);
  result.splits[0] = splits;
  for (const std::vector<int>& place : places_along(mesh, axes_of(result, splits))) {
    const IndexMap wanted = inverse(owned_indices(result, 0, resizing.extent.value(), place));
    for (const auto& [stretch, layout, extent] : sources) {
      const IndexMap own = owned_indices(layout, resizing.dim, extent, place);
      // Only a step of 1 is the same step between local indices, unless the share is one run.
      if (!stretch.step.is(1) && stretch.length.value() > 1 &&
          (stretch.step.value() < 0 || own.size() > 1 || (!own.empty() && own[0].to.count > 1)))
        return false;
      const IndexMap kept = carried(stretch, own);
      if (size_of(compose(kept, wanted)) != size_of(kept)) return false;
    }
  }
  return true;
}

}  // namespace

std::optional<std::vector<Split>> resized_splits(const Node& node, const Graph& graph,
                                                 const Offer& offer, const Resizing& resizing) {
  const int dim = resizing.dim;
  const Mesh& mesh = *offer.operands[offer.leader]->mesh;
  std::vector<Source> sources;
  for (const Stretch<Size>& stretch : resizing.stretches) {
    const Layout& layout = *offer.operands[stretch.operand];
    if (layout.mesh)
      sources.push_back(
          {stretch, layout, graph[node.operands[stretch.operand]].shape[dim].value()});
  }
  if (sources.empty() || sources[0].layout.splits[dim].empty()) return std::nullopt;
  std::vector<Split> splits =
      (offer.wanted != nullptr ? *offer.wanted : sources[0].layout).splits[dim];
  for (const auto& [stretch, layout, extent] : sources) {
    if (!(*layout.mesh == mesh) || axes_of(layout, layout.splits[dim]) != axes_of(layout, splits))
      return std::nullopt;
  }
  if (keeps_owners(splits, sources, resizing, mesh)) return splits;
  if (offer.wanted != nullptr) return std::nullopt;
  for (const Split& outer : replacements(splits[0], sources, resizing, mesh)) {
    splits[0] = outer;
    if (keeps_owners(splits, sources, resizing, mesh)) return splits;
  }
  return std::nullopt;
}

}  // namespace meshfuse
