#include "segment/grouping.h"

#include <utility>

#include "access/row_shape.h"
#include "base/text.h"
#include "ir/layout.h"
#include "ir/ops/reduce.h"
#include "schedule/reduction/parts.h"

namespace meshfuse {
namespace {

// Each takes registers for its totals.
constexpr size_t kMostReductions = 16;
// Reading this many takes about as long as a launch.
constexpr int64_t kMostSmallElements = int64_t{1} << 22;
// Keeps the search linear where many roots have a value in common, but cannot share a kernel.
constexpr size_t kMostHolders = 8;

int part_axis(const Reductions& reductions) {
  return contains(reductions.roles, Role::Part) ? position_of(reductions.roles, Role::Part)
                                                : kNoAxis;
}

std::vector<int> renumbered(std::vector<int> axes, const std::vector<int>& images) {
  for (int& axis : axes) axis = axis == kNoAxis ? kNoAxis : images[axis];
  return axes;
}

}  // namespace

size_t Grouping::add(const RootTrace& trace, std::optional<ValueId> reshard) {
  RootGroup alone = trace.group;
  alone.roots[0].reshard = reshard;
  size_t home = groups_.size();
  std::vector<int> images;
  std::set<size_t> tried;
  // Where a reduction is at hand already, it need not be done again.
  for (const bool needs_reduction : {true, false}) {
    for (const auto& [value, own] : trace.footprint) {
      for (const auto& [candidate, axes] : holders_[value]) {
        const auto& known = groups_[candidate].reductions.operand_axes;
        const auto is_known = [&](const auto& entry) { return known.contains(entry.first); };
        if (home < groups_.size() ||
            (needs_reduction && std::ranges::none_of(alone.reductions.operand_axes, is_known)) ||
            !tried.insert(candidate).second)
          continue;
        images.assign(alone.axes.size(), kNoAxis);
        for (size_t dim = 0; dim < own.size(); ++dim) {
          if (own[dim] != kNoAxis) images[own[dim]] = axes[dim];
        }
        if (join(groups_[candidate], alone, images)) home = candidate;
      }
    }
  }
  if (home == groups_.size()) {
    images = sequence(alone.axes.size());
    const std::optional<std::string> form = trace.picks_rows ? std::nullopt : form_if_small(alone);
    const auto alike = form ? small_groups_.find(*form) : small_groups_.end();
    if (alike != small_groups_.end() && join(groups_[alike->second], alone, images)) {
      home = alike->second;
    } else {
      if (form) small_groups_[*form] = home;
      groups_.push_back(std::move(alone));
    }
  }
  for (const auto& [value, own] : trace.footprint) {
    auto& holders = holders_[value];
    holders.try_emplace(home, renumbered(own, images));
    if (holders.size() > kMostHolders) holders.erase(holders.begin());
  }
  return home;
}

// Small reductions share a kernel with any that have the same axes, to save launches.
std::optional<std::string> Grouping::form_if_small(const RootGroup& alone) const {
  if (alone.reductions.roles.empty() || is_in_parts(graph_[alone.roots[0].value]))
    return std::nullopt;
  const auto& [reduction, axes] = *alone.reductions.operand_axes.begin();
  const Node& operand = graph_[graph_[reduction].operands[0]];
  if (product(largest_share(operand)) > kMostSmallElements) return std::nullopt;
  return formatted("{} {} {} {} {}", bracketed(operand.shape), bracketed(axes),
                   bracketed(reduced_dims(graph_[reduction], graph_)),
                   ownership_of(operand.layout).to_string(), innermost_dim(operand).value_or(0));
}

bool Grouping::join(RootGroup& group, const RootGroup& alone, std::vector<int>& images) const {
  RootGroup joint = {group.axes, {}, group.reductions};
  int part = part_axis(group.reductions);
  if (const int own = part_axis(alone.reductions); own != kNoAxis) {
    if (part == kNoAxis) {
      part = static_cast<int>(joint.axes.size());
      joint.axes.push_back(alone.axes[own]);
    }
    images[own] = part;
  }
  Root root = alone.roots[0];
  root.axes = renumbered(root.axes, images);
  for (const auto& [value, axes] : alone.reductions.operand_axes) {
    const std::vector<int> own = renumbered(axes, images);
    if (joint.reductions.operand_axes.try_emplace(value, own).first->second != own) return false;
  }
  if (!joint.reductions.operand_axes.empty()) {
    if (!assign_roles(joint, part)) return false;
    if (!is_in_order(joint, root) || (group.reductions.roles.empty() &&
                                      !std::ranges::all_of(group.roots, [&](const Root& other) {
                                        return is_in_order(joint, other);
                                      })))
      return false;
  }
  group.axes = std::move(joint.axes);
  group.reductions = std::move(joint.reductions);
  group.roots.push_back(std::move(root));
  return true;
}

// A kernel reduces along rows, and may also reduce down their columns in parts.
bool Grouping::assign_roles(RootGroup& group, int part) const {
  std::map<std::set<int>, ValueId> families;
  for (const auto& [value, axes] : group.reductions.operand_axes) {
    const Node& node = graph_[value];
    std::set<int> over;
    for (const int dim : reduced_dims(node, graph_)) over.insert(axes[dim]);
    over.erase(kNoAxis);
    const Node& first = graph_[families.try_emplace(over, value).first->second];
    if (node.op->kind != first.op->kind ||
        (node.op->kind == OpKind::ReduceParts && node.integers[2] != first.integers[2]))
      return false;
    // Parts that are taken together must be computed together, however many they are.
    if (node.op->kind == OpKind::Reduce && group.reductions.operand_axes.size() > kMostReductions)
      return false;
  }
  auto rows = families.begin();
  if (families.size() > 1) {
    auto columns = std::next(rows);
    if (graph_[rows->second].op->kind == OpKind::ReduceParts) std::swap(rows, columns);
    std::set<int> all = rows->first;
    all.insert_range(columns->first);
    const RowShape shape = row_shape(graph_[rows->second], graph_);
    if (families.size() > 2 || graph_[rows->second].op->kind != OpKind::Reduce ||
        graph_[columns->second].op->kind != OpKind::ReduceParts ||
        all.size() != rows->first.size() + columns->first.size() ||
        all.size() + (part == kNoAxis ? 0 : 1) != group.axes.size() || !shape.runs_along_rows() ||
        !column_totals_fit(shape.length, gpu_) ||
        std::ranges::any_of(group.reductions.operand_axes,
                            [&](const auto& entry) { return has_own_part_.contains(entry.first); }))
      return false;
  }
  group.reductions.needs_whole_tensors = families.size() > 1;
  group.reductions.roles.assign(group.axes.size(), Role::Across);
  for (const int axis : rows->first) group.reductions.roles[axis] = Role::Along;
  if (part != kNoAxis) group.reductions.roles[part] = Role::Part;
  return true;
}

bool Grouping::is_in_order(const RootGroup& group, const Root& root) const {
  const auto& [reduction, axes] = *group.reductions.operand_axes.begin();
  return is_written_as_read(root, graph_[graph_[reduction].operands[0]], axes, graph_);
}

void Grouping::fix_order(RootGroup& group) const {
  const auto& [reduction, axes] = *group.reductions.operand_axes.begin();
  const Layout& layout = graph_[graph_[reduction].operands[0]].layout;
  if (layout.mesh && replicas_of(layout) == 1) return;
  std::vector<int> order = renumbered(allocation_order(layout, axes.size()), axes);
  std::erase(order, kNoAxis);
  group.reductions.fixed_order = order;
  // Rows of an odd length are aligned by their index, which pieces would count from elsewhere.
  if (row_shape(graph_[reduction], graph_).length % kVectorBytes != 0)
    group.reductions.needs_whole_tensors = true;
}

Grouping::Grouping(const Graph& graph, const GpuProperties& gpu) : graph_(graph), gpu_(gpu) {
  for (const Node& node : graph.nodes) {
    if (node.op->kind == OpKind::OwnPart) has_own_part_.insert(node.operands[0]);
  }
}

std::vector<RootGroup> Grouping::take() {
  for (RootGroup& group : groups_) {
    if (!group.reductions.roles.empty()) fix_order(group);
  }
  holders_.clear();
  small_groups_.clear();
  return std::exchange(groups_, {});
}

}  // namespace meshfuse
