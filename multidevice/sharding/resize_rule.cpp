// A resized dimension stays sharded if some layout leaves every element that is kept with its
// owner.
#include <algorithm>
#include <utility>

#include "access/ownership.h"
#include "ir/layout.h"
#include "ir/ops/op.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

class ResizeRule {
 public:
  ResizeRule(const Node& node, const Graph& graph, const std::vector<const Layout*>& operands,
             const Mesh& mesh)
      : node_(node),
        graph_(graph),
        operands_(operands),
        mesh_(mesh),
        resizing_(node.op->resize(node, graph)) {
    for (const Stretch<Size>& stretch : resizing_.stretches) {
      if (layout_of(stretch).mesh) placed_.push_back(stretch);
    }
  }

  std::optional<std::vector<Split>> find(const std::vector<Split>* wanted) const {
    if (placed_.empty() || layout_of(placed_[0]).splits[resizing_.dim].empty()) return std::nullopt;
    const Layout& first = layout_of(placed_[0]);
    const std::vector<Split>& splits = first.splits[resizing_.dim];
    for (const Stretch<Size>& stretch : placed_) {
      const Layout& layout = layout_of(stretch);
      if (!(*layout.mesh == mesh_) ||
          axes_of(layout, layout.splits[resizing_.dim]) != axes_of(first, splits))
        return std::nullopt;
    }
    if (wanted != nullptr) {
      const bool keeps = axes_of(first, *wanted) == axes_of(first, splits) && keeps_owners(*wanted);
      return keeps ? std::optional(*wanted) : std::nullopt;
    }
    std::vector<Split> candidate = splits;
    if (keeps_owners(candidate)) return candidate;
    for (const Split& outer : replacements(splits[0])) {
      candidate[0] = outer;
      if (keeps_owners(candidate)) return candidate;
    }
    return std::nullopt;
  }

 private:
  const Node& operand(const Stretch<Size>& stretch) const {
    return graph_[node_.operands[stretch.operand]];
  }

  const Layout& layout_of(const Stretch<Size>& stretch) const {
    return *operands_[stretch.operand];
  }

  IndexMap owned(const Stretch<Size>& stretch, const Layout& layout,
                 const std::vector<int>& place) const {
    return owned_indices(layout, resizing_.dim, operand(stretch).shape[resizing_.dim].value(),
                         place);
  }

  // From a rank's indices in an operand to the result's global ones.
  static IndexMap carried(const Stretch<Size>& stretch, const IndexMap& own) {
    const int64_t length = stretch.length.value();
    const Span from = {stretch.source.value(), 1, std::abs(stretch.step.value()), length};
    if (from.step == 1)
      return compose(own,
                     {{interval(from.start, length), interval(stretch.start.value(), length)}});
    return compose(own, {{from, {stretch.start.value(), 1, 1, length}}});
  }

  // What the outermost split could become: blocks, a list, or cycles as long as the first run.
  std::vector<Split> replacements(const Split& outer) const {
    const int axis = mesh_.axis(outer.axis);
    std::vector<Split> all = {{outer.axis}, {outer.axis, Split::Kind::Balanced}};
    std::vector<Size> counts;
    int64_t covered = 0;
    std::vector<int> place(mesh_.axes().size());
    for (const int part : sequence(mesh_.axis_size(axis))) {
      place[axis] = part;
      int64_t end = covered;
      for (const Stretch<Size>& stretch : placed_) {
        Layout layout = layout_of(stretch);
        layout.splits[resizing_.dim].resize(1);
        for (const SpanPair& pair : carried(stretch, owned(stretch, layout, place))) {
          if (part == 0 && all.size() == 2)
            all.push_back({outer.axis,
                           Split::Kind::Cyclic,
                           {pair.to.end() - (pair.to.count - 1) * pair.to.step}});
          end = std::max(end, pair.to.end());
        }
      }
      if (part + 1 == mesh_.axis_size(axis)) end = resizing_.extent.value();
      counts.emplace_back(end - std::exchange(covered, end));
    }
    all.insert(all.begin() + 2, {outer.axis, Split::Kind::Listed, counts});
    return all;
  }

  bool keeps_owners(const std::vector<Split>& splits) const {
    Layout result = replicated(mesh_, node_.shape.size());
    result.splits[resizing_.dim] = splits;
    for (const Split& split : splits) {
      Size total = 0;
      for (const Size& size : split.arguments) total = total + size;
      if (split.kind == Split::Kind::Listed &&
          (&split != splits.data() || total != resizing_.extent))
        return false;
    }
    bool keeps = true;
    for_each_place(mesh_, axes_of(result, splits), std::vector<int>(mesh_.axes().size()),
                   [&](const std::vector<int>& place) {
                     if (!keeps) return;
                     const IndexMap wanted = inverse(
                         owned_indices(result, resizing_.dim, resizing_.extent.value(), place));
                     for (const Stretch<Size>& stretch : placed_) {
                       const IndexMap own = owned(stretch, layout_of(stretch), place);
                       // Only a step of 1 is the same step between local indices, unless the share
                       // is one run.
                       if (!stretch.step.is(1) && stretch.length.value() > 1 &&
                           (stretch.step.value() < 0 || own.size() > 1 ||
                            (!own.empty() && own[0].to.count > 1)))
                         keeps = false;
                       const IndexMap kept = carried(stretch, own);
                       keeps = keeps && size_of(compose(kept, wanted)) == size_of(kept);
                     }
                   });
    return keeps;
  }

  const Node& node_;
  const Graph& graph_;
  const std::vector<const Layout*>& operands_;
  const Mesh& mesh_;
  Resizing resizing_;
  std::vector<Stretch<Size>> placed_;
};

}  // namespace

std::optional<std::vector<Split>> resized_splits(const Node& node, const Graph& graph,
                                                 const std::vector<const Layout*>& operands,
                                                 const Mesh& mesh,
                                                 const std::vector<Split>* wanted) {
  return ResizeRule(node, graph, operands, mesh).find(wanted);
}

}  // namespace meshfuse
