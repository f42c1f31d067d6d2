#include "access/ownership.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "ir/layout.h"
#include "ir/sizes.h"

namespace meshfuse {
namespace {

// The indices that one of `ranks` parts takes, some of which may lie past `extent`.
Span part_of(const Split& split, int64_t extent, int64_t ranks, int64_t part) {
  Span taken;
  switch (split.kind) {
    case Split::Kind::Block:
      taken = interval(part * ceil_div(extent, ranks), ceil_div(extent, ranks));
      break;
    case Split::Kind::Balanced:
      taken = interval(part * (extent / ranks) + std::min(part, extent % ranks),
                       extent / ranks + (part < extent % ranks ? 1 : 0));
      break;
    case Split::Kind::Listed:
    case Split::Kind::Repeated: {
      int64_t total = 0;
      for (int64_t i = 0; i < ranks; ++i) {
        if (i == part) taken = interval(total, split.arguments[i].value());
        total = checked_add(total, split.arguments[i].value());
      }
      if (split.kind == Split::Kind::Repeated && taken.length > 0)
        taken = {taken.start, taken.length, total, ceil_div(extent, total)};
      MF_USER_CHECK(total == extent || split.kind == Split::Kind::Repeated,
                    "{}:sizes({}) adds up to {}, but has {} elements to divide", split.axis,
                    join(split.arguments), total, extent);
      break;
    }
    case Split::Kind::Cyclic: {
      const int64_t block = std::min(split.arguments[0].value(), std::max<int64_t>(extent, 1));
      const int64_t round = checked_mul(block, ranks);
      taken = {part * block, block, round, ceil_div(extent, round)};
    }
  }
  return taken;
}

Span mirrored(Span span, int64_t extent) {
  span.start = extent - span.end();
  return span;
}

// From local indices in a resize op's operand to its global ones, given those of the result.
IndexMap pulled_back(IndexMap result, const Preimage& preimage) {
  if (preimage.reach > 0 && !result.empty()) {
    const int64_t length = size_of(result) + preimage.reach;
    result = {{interval(0, length), interval(result[0].to.start, length)}};
  }
  IndexMap sources;
  int64_t first = preimage.extent;
  for (Stretch<int64_t> stretch : preimage.stretches) {
    if (stretch.step < 0) {
      const int64_t share = size_of(result);
      for (SpanPair& pair : result)
        pair = {mirrored(pair.from, share), mirrored(pair.to, preimage.extent)};
      std::ranges::reverse(result);
      stretch.source += (stretch.length - 1) * stretch.step;
      stretch.step = -stretch.step;
    }
    first = std::min(first, stretch.start);
    sources.push_back(stretch.step == 1
                          ? SpanPair{interval(stretch.start, stretch.length),
                                     interval(stretch.source, stretch.length)}
                          : SpanPair{{stretch.start, 1, 1, stretch.length},
                                     {stretch.source, 1, stretch.step, stretch.length}});
  }
  IndexMap owned = compose(result, sources);
  const int64_t before = count_below(result, first);
  for (SpanPair& pair : owned) pair.from.start -= before;
  return owned;
}

// From local indices to global ones, for a share of one run with the cells around it.
IndexMap surrounded(const IndexMap& share, Preimage::Surround around, int64_t extent) {
  if (share.empty() || around.width == 0) return share;
  const Span& own = share[0].to;
  int64_t begin = own.start - around.width;
  int64_t end = own.end() + around.width;
  if (!around.is_periodic)
    std::tie(begin, end) = std::pair(std::max<int64_t>(begin, 0), std::min(end, extent));
  IndexMap all;
  for (int64_t at = begin; at < end; at += all.back().to.length) {
    const int64_t global = floor_mod(at, extent);
    const int64_t length = std::min(end - at, extent - global);
    all.push_back({interval(at - begin, length), interval(global, length)});
  }
  return all;
}

}  // namespace

int64_t count_below(const IndexMap& owned, int64_t global) {
  return size_of(compose(owned, {{interval(0, global), interval(0, global)}}));
}

std::vector<int> axes_of(const Layout& layout, const std::vector<Split>& splits) {
  return mapped(splits, [&](const Split& split) { return layout.mesh->axis(split.axis); });
}

std::generator<const std::vector<int>&> places_along(Mesh mesh, std::vector<int> axes,
                                                     std::vector<int> place) {
  place.resize(mesh.axes().size());
  const std::vector<int> sizes = mapped(axes, [&](int axis) { return mesh.axis_size(axis); });
  std::vector<int> position(axes.size());
  do {
    for (size_t i = 0; i < axes.size(); ++i) place[axes[i]] = position[i];
    co_yield place;
  } while (advance(position, sizes));
}

std::vector<Span> parts_along(const Layout& layout, int dim, int64_t extent,
                              const std::vector<int>& coordinates) {
  std::vector<Span> parts;
  for (const Split& split : layout.splits[dim]) {
    const int axis = layout.mesh->axis(split.axis);
    parts.push_back(part_of(split, extent, layout.mesh->axis_size(axis), coordinates[axis]));
    const std::vector<Span> kept = intersect(parts.back(), interval(0, std::exchange(extent, 0)));
    for (const Span& span : kept) extent += span.size();
  }
  return parts;
}

IndexMap owned_indices(const Layout& layout, int dim, int64_t extent,
                       const std::vector<int>& coordinates) {
  const bool is_resized = layout.preimage && layout.preimage->dim == dim;
  if (is_resized) extent = layout.preimage->extent;
  IndexMap owned;
  if (extent > 0) owned.push_back({interval(0, extent), interval(0, extent)});
  for (const Span& part : parts_along(layout, dim, extent, coordinates)) {
    owned = compose({{{0, part.length, part.length, part.count}, part}}, owned);
  }
  if (fills_halo(layout)) return surrounded(owned, layout.preimage->surrounds[dim], extent);
  return is_resized ? pulled_back(std::move(owned), *layout.preimage) : owned;
}

int64_t largest_extent(const Layout& layout, int dim, int64_t extent) {
  if (!layout.mesh || (layout.splits[dim].empty() && !fills_halo(layout))) return extent;
  int64_t most = 0;
  for (const auto& place : places_along(*layout.mesh, axes_of(layout, layout.splits[dim])))
    most = std::max(most, size_of(owned_indices(layout, dim, extent, place)));
  return most;
}

std::optional<Layout> without_preimage(const Layout& layout, int64_t extent) {
  const int dim = layout.preimage->dim;
  const std::vector<Stretch<int64_t>>& stretches = layout.preimage->stretches;
  const std::vector<Split>& splits = layout.splits[dim];
  if (splits.size() != 1 || !gives_one_run(splits) || layout.preimage->reach > 0 ||
      stretches.size() != 1 || stretches[0].step != 1 || stretches[0].length != extent)
    return std::nullopt;
  Split listed = {splits[0].axis, Split::Kind::Listed};
  for (const auto& place : places_along(*layout.mesh, axes_of(layout, splits)))
    listed.arguments.emplace_back(size_of(owned_indices(layout, dim, extent, place)));
  Layout plain = layout;
  plain.splits[dim] = {listed};
  plain.preimage.reset();
  return plain;
}

bool same_indices(const Layout& a, int a_dim, const Layout& b, int b_dim, int64_t extent) {
  if (!a.mesh) return !b.mesh || same_indices(b, b_dim, a, a_dim, extent);
  if (!b.mesh) return same_indices(a, a_dim, replicated(*a.mesh, 1), 0, extent);
  if (a.splits[a_dim] == b.splits[b_dim] && !fills_halo(a) && !fills_halo(b)) return true;
  std::vector<int> axes = axes_of(a, a.splits[a_dim]);
  for (const int axis : axes_of(b, b.splits[b_dim])) add_once(axes, axis);
  return std::ranges::all_of(places_along(*a.mesh, axes), [&](const std::vector<int>& place) {
    const IndexMap in_a = owned_indices(a, a_dim, extent, place);
    const IndexMap in_b = owned_indices(b, b_dim, extent, place);
    return size_of(in_a) == size_of(in_b) && size_of(compose(in_a, inverse(in_b))) == size_of(in_a);
  });
}

std::pair<int64_t, int64_t> reach_of(const std::vector<int64_t>& sizes,
                                     const std::vector<int64_t>& strides) {
  int64_t low = 0;
  int64_t high = 0;
  for (size_t d = 0; d < sizes.size(); ++d) {
    int64_t& end = strides[d] < 0 ? low : high;
    end = checked_add(end, checked_mul(std::max<int64_t>(sizes[d] - 1, 0), strides[d]));
  }
  return {low, high};
}

Allocation allocation_of(const Layout& layout, const Extents& extents) {
  Allocation allocation = {std::vector<Int>(extents.size()), layout.offset.value()};
  if (!layout.strides.empty()) {
    const LocalShape sizes = mapped<LocalShape>(extents, &Int::value);
    std::transform(layout.strides.begin(), layout.strides.end(), allocation.strides.begin(),
                   to_int);
    if (product(sizes) == 0) return allocation;
    const auto [low, high] = reach_of(sizes, values_of(layout.strides));
    MF_USER_CHECK(
        allocation.offset + low >= 0,
        "strides({}) on local shape {} reach before the buffer: they need offset({}) or more",
        join(layout.strides), bracketed(sizes), -low);
    allocation.elements = checked_add(allocation.offset, checked_add(high, 1));
    return allocation;
  }
  const std::vector<int> order = allocation_order(layout, extents.size());
  Int stride = 1;
  for (const auto& dim : std::views::reverse(order)) {
    const Int halo = layout.halo.empty() ? 0 : to_int(layout.halo[dim]);
    const Int padding = layout.padding.empty() ? 0 : to_int(layout.padding[dim]);
    allocation.strides[dim] = stride;
    allocation.offset = checked_add(allocation.offset, (halo * stride).value);
    stride = stride * (extents[dim] + halo * 2 + padding);
  }
  allocation.elements = checked_add(layout.offset.value(), stride.value);
  return allocation;
}

int64_t cells_before(const Layout& layout, int dim, int64_t extent,
                     const std::vector<int>& coordinates) {
  if (!fills_halo(layout)) return 0;
  const IndexMap share = owned_indices(without_surrounds(layout), dim, extent, coordinates);
  const Preimage::Surround around = layout.preimage->surrounds[dim];
  if (share.empty()) return 0;
  return around.is_periodic ? around.width : std::min(around.width, share[0].to.start);
}

Span run_at(const IndexMap& indices, int64_t local) {
  for (const SpanPair& pair : indices) {
    const auto [run, place] = locate(pair.from, local);
    if (run >= 0 && run < pair.from.count && place >= 0 && place < pair.from.length) {
      return interval(pair.to.start + run * pair.to.step + place, pair.from.length - place);
    }
  }
  throw UsageError(formatted("local index {} is outside a share of {}", local, size_of(indices)));
}

int64_t LocalBox::elements() const { return in_mesh ? product(sizes) : 0; }

int64_t LocalBox::bytes(DType type) const { return checked_mul(buffer_elements, size_of(type)); }

int64_t LocalBox::global_index(int dim, int64_t local) const {
  return run_at(indices.at(dim), local).start;
}

LocalBox local_box(const Layout& layout, const Shape& shape, int rank) {
  MF_USER_CHECK(layout.mesh, "local_box: the layout needs a mesh");
  check_shape(to_sizes(shape));
  const Layout checked = checked_layout(resolved(without_surrounds(layout)), shape.size());
  LocalBox box;
  box.sizes.resize(shape.size());
  box.indices.resize(shape.size());
  box.strides.resize(shape.size());
  const std::optional<std::vector<int>> coordinates = layout.mesh->coordinates_of(rank);
  if (!coordinates) return box;
  box.in_mesh = true;
  for (const int dim : sequence(shape.size())) {
    box.indices[dim] = owned_indices(checked, dim, shape[dim], *coordinates);
    box.sizes[dim] = size_of(box.indices[dim]);
  }
  const Allocation allocation = allocation_of(checked, {box.sizes.begin(), box.sizes.end()});
  for (const int dim : sequence(shape.size())) box.strides[dim] = allocation.strides[dim].value;
  box.offset = allocation.offset;
  box.buffer_elements = allocation.elements;
  return box;
}

}  // namespace meshfuse
