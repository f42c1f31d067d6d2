#include "access/frame.h"

#include "index/division.h"
#include "ir/layout.h"
#include "ir/sizes.h"

namespace meshfuse {

std::optional<std::vector<int>> Frame::place(ValueId value) const {
  const std::optional<Mesh>& mesh = graph_[value].layout.mesh;
  return rank_ && mesh ? mesh->coordinates_of(*rank_) : std::nullopt;
}

bool Frame::is_outside(ValueId value) const {
  return rank_ && graph_[value].layout.mesh && !place(value);
}

// None where local and global indices are the same.
std::optional<IndexMap> Frame::owned(ValueId value, int dim) const {
  const Node& node = graph_[value];
  if (!rank_ || !node.layout.mesh || (node.layout.splits[dim].empty() && !fills_halo(node.layout)))
    return std::nullopt;
  const std::optional<std::vector<int>> coordinates = place(value);
  return in_context(node.source, [&] {
    return coordinates ? owned_indices(node.layout, dim, node.shape[dim].value(), *coordinates)
                       : IndexMap();
  });
}

const Extents& Frame::extents(ValueId value) const {
  std::optional<Extents>& extents = extents_[value];
  if (extents) return *extents;
  const Node& node = graph_[value];
  const bool outside = is_outside(value);
  Extents sizes;
  for (const int dim : sequence(node.shape.size())) {
    const std::optional<IndexMap> indices = owned(value, dim);
    // A share's size is an argument, so that all ranks run one kernel.
    sizes.push_back(outside ? 0 : indices ? Int(size_of(*indices), true) : to_int(node.shape[dim]));
  }
  return *(extents = sizes);
}

int64_t Frame::elements(ValueId value) const {
  int64_t count = is_outside(value) ? 0 : 1;
  for (const Int& extent : extents(value)) count *= extent.value;
  return count;
}

Allocation Frame::allocation(ValueId value, const Layout& storage) const {
  const Node& node = graph_[value];
  if (!fills_halo(node.layout)) return allocation_of(storage, extents(value));
  Extents sizes;
  for (const int64_t size : local_box(node.layout, values_of(node.shape), *rank_).sizes)
    sizes.emplace_back(size, true);
  return allocation_of(storage, sizes);
}

int64_t Frame::lead(ValueId value, const std::vector<Int>& strides) const {
  const Node& node = graph_[value];
  if (!fills_halo(node.layout) || is_outside(value)) return 0;
  int64_t elements = 0;
  for (const int dim : sequence(strides.size()))
    elements +=
        cells_before(node.layout, dim, node.shape[dim].value(), *place(value)) * strides[dim].value;
  return elements;
}

bool Frame::is_first_addend(ValueId value) const {
  return !place(value) || addend_index(graph_[value].layout, *rank_) == 0;
}

bool Frame::holds_zeros(ValueId value) const {
  const std::vector<int> already = partial_axes(graph_[graph_[value].operands[0]].layout);
  const std::vector<int> axes = partial_axes(graph_[value].layout);
  return std::ranges::any_of(
      axes, [&](int axis) { return (*place(value))[axis] > 0 && !contains(already, axis); });
}

Index Frame::global_index(ValueId value, Index index) const {
  const std::optional<std::vector<int>> coordinates = place(value);
  if (!coordinates) return index;
  const Node& node = graph_[value];
  for (const int dim : sequence(index.size())) {
    const std::vector<Span> parts =
        parts_along(node.layout, dim, node.shape[dim].value(), *coordinates);
    for (const auto& part : std::views::reverse(parts)) {
      if (part.count > 1)
        index[dim] = index[dim] / part.length * Int(part.step, true) + index[dim] % part.length;
      index[dim] = index[dim] + Int(part.start, true);
    }
  }
  return index;
}

std::optional<Expr> Frame::local_index(ValueId value, int dim, Expr global,
                                       Conditions& conditions) const {
  const std::optional<std::vector<int>> coordinates = place(value);
  if (!coordinates || graph_[value].layout.splits[dim].empty()) return global;
  const Node& node = graph_[value];
  Expr index = global;
  for (const Span& part : parts_along(node.layout, dim, node.shape[dim].value(), *coordinates)) {
    index = index - Int(part.start, true);
    const Expr within = part.count > 1 ? index % Int(part.step, true) : index;
    if (!require(conditions, index) ||
        !require(conditions, within * -1 + Int(part.length - 1, true)))
      return std::nullopt;
    if (part.count > 1) index = index / Int(part.step, true) * Int(part.length, true) + within;
  }
  return index;
}

std::vector<Stretch<Int>> Frame::stretches(ValueId value, const Resizing& resizing) const {
  const std::optional<IndexMap> result = owned(value, resizing.dim);
  std::vector<Stretch<Int>> local;
  for (const Stretch<Size>& whole : resizing.stretches) {
    Stretch<Int> stretch = {whole.operand, to_int(whole.start), to_int(whole.length),
                            to_int(whole.source), to_int(whole.step)};
    if (result) {
      const int64_t first = count_below(*result, stretch.start.value);
      stretch.length = {count_below(*result, stretch.start.value + stretch.length.value) - first,
                        true};
      if (stretch.length.value == 0) continue;
      const int64_t source =
          stretch.source.value +
          (run_at(*result, first).start - stretch.start.value) * stretch.step.value;
      const std::optional<IndexMap> operand =
          owned(graph_[value].operands[whole.operand], resizing.dim);
      stretch.start = {first, true};
      const IndexMap read = {{interval(0, 1), interval(source, 1)}};
      stretch.source = {operand ? compose(read, inverse(*operand)).at(0).to.start : source, true};
      // An operand that was moved for this op holds nothing between what it reads.
      if (graph_[graph_[value].operands[whole.operand]].layout.preimage)
        stretch.step = stretch.step.value < 0 ? -1 : 1;
    }
    if (stretch.length.value == 1) stretch.step = 1;
    // A roll's two stretches lie one after the other in an operand that was moved for it.
    if (result && !local.empty() && local.back().operand == stretch.operand &&
        local.back().source.value + local.back().length.value == stretch.source.value) {
      local.back().length = local.back().length + stretch.length;
    } else if (stretch.length.value > 0) {
      local.push_back(stretch);
    }
  }
  return local;
}

}  // namespace meshfuse
