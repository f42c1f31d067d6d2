#include "ir/layout.h"

#include <algorithm>

#include "base/text.h"
#include "ir/limits.h"
#include "ir/sizes.h"

namespace meshfuse {
namespace {

std::string split_to_string(const Split& split) {
  switch (split.kind) {
    case Split::Kind::Block: return split.axis;
    case Split::Kind::Balanced: return split.axis + ":balanced";
    case Split::Kind::Listed: return formatted("{}:sizes({})", split.axis, join(split.arguments));
    case Split::Kind::Repeated:
      return formatted("{}:repeat({})", split.axis, join(split.arguments));
    case Split::Kind::Cyclic: break;
  }
  return formatted("{}:cyclic({})", split.axis, join(split.arguments));
}

bool at_least(const std::vector<Size>& sizes, int64_t least) {
  return std::ranges::all_of(
      sizes, [&](const Size& size) { return !size.known() || size.value() >= least; });
}

void check_split(const Split& split, const MeshAxis& axis) {
  if (split.kind == Split::Kind::Cyclic) {
    MF_USER_CHECK(split.arguments.size() == 1 && at_least(split.arguments, 1),
                  "{} needs one block size of at least 1", split_to_string(split));
  }
  if (split.kind == Split::Kind::Repeated) {
    MF_USER_CHECK(split.arguments != std::vector<Size>(split.arguments.size()),
                  "{} needs a size of at least 1", split_to_string(split));
  }
  if (split.kind == Split::Kind::Listed || split.kind == Split::Kind::Repeated) {
    MF_USER_CHECK(at_least(split.arguments, 0), "{} lists a negative size", split_to_string(split));
    MF_USER_CHECK(!axis.size || !axis.size->known() || axis.size->is(std::ssize(split.arguments)),
                  "{} lists {} sizes for {} ranks", split_to_string(split), split.arguments.size(),
                  axis.size->value());
  }
}

void check_storage(const Layout& layout, size_t dimensions) {
  const auto check_count = [&](const char* part, const auto& list) {
    MF_USER_CHECK(list.empty() || list.size() == dimensions,
                  "{}({}) has {} entries for a tensor of {} dimensions", part, join(list),
                  list.size(), dimensions);
  };
  check_count("order", layout.order);
  check_count("halo", layout.halo);
  check_count("padding", layout.padding);
  check_count("strides", layout.strides);
  MF_USER_CHECK(
      layout.order.empty() || std::ranges::is_permutation(layout.order, sequence(dimensions)),
      "order({}) must list each dimension once", join(layout.order));
  MF_USER_CHECK(
      at_least(layout.halo, 0) && at_least(layout.padding, 0) && at_least({layout.offset}, 0),
      "halo, padding and offset cannot be negative");
  MF_USER_CHECK(layout.strides.empty() ||
                    (layout.order.empty() && layout.halo.empty() && layout.padding.empty()),
                "strides(..) already says how it is stored: drop order, halo and padding");
}

}  // namespace

Layout checked_layout(Layout layout, size_t dimensions) {
  for (int& dim : layout.order) dim += dim < 0 ? static_cast<int>(dimensions) : 0;
  check_storage(layout, dimensions);
  if (!layout.mesh) {
    MF_USER_CHECK(layout.splits.empty() && layout.partial.empty(),
                  "a layout with splits or partial(..) needs a mesh");
    return layout;
  }
  MF_USER_CHECK(layout.splits.size() == dimensions,
                "layout {} has {} entries for a tensor of {} dimensions",
                ownership_of(layout).to_string(), layout.splits.size(), dimensions);
  MF_USER_CHECK(layout.pending == "sum", "only a sum can be pending in a layout, not '{}'",
                layout.pending);
  std::set<std::string> used;
  const auto use = [&](std::string& name) -> const MeshAxis& {
    const MeshAxis& axis = layout.mesh->axes()[layout.mesh->axis(name)];
    name = axis.name;
    MF_USER_CHECK(used.insert(name).second, "layout {} uses mesh axis {} twice",
                  ownership_of(layout).to_string(), name);
    return axis;
  };
  for (std::vector<Split>& splits : layout.splits) {
    for (Split& split : splits) check_split(split, use(split.axis));
  }
  for (std::string& axis : layout.partial) use(axis);
  return layout;
}

std::vector<int> partial_axes(const Layout& layout) {
  std::vector<int> axes;
  for (const std::string& name : layout.partial) {
    if (const int axis = layout.mesh->axis(name); layout.mesh->axis_size(axis) > 1)
      axes.push_back(axis);
  }
  std::ranges::sort(axes);
  return axes;
}

bool gives_one_run(const std::vector<Split>& splits) {
  return std::ranges::none_of(splits, [](const Split& split) {
    return split.kind == Split::Kind::Cyclic || split.kind == Split::Kind::Repeated;
  });
}

int replicas_of(const Layout& layout) {
  int replicas = layout.mesh->size();
  for (const int axis : partial_axes(layout)) replicas /= layout.mesh->axis_size(axis);
  for (const std::vector<Split>& splits : layout.splits) {
    for (const Split& split : splits) replicas /= ranks_along(layout, split);
  }
  return replicas;
}

int addend_index(const Layout& layout, int rank) {
  const std::optional<std::vector<int>> place = layout.mesh->coordinates_of(rank);
  int index = 0;
  for (const int axis : partial_axes(layout))
    index = index * layout.mesh->axis_size(axis) + (place ? (*place)[axis] : 0);
  return index;
}

Layout resolved(Layout layout) {
  layout.partial.clear();
  layout.pending = Layout().pending;
  return layout;
}

Layout without_surrounds(Layout layout) {
  if (fills_halo(layout)) layout.preimage.reset();
  return layout;
}

Layout replicated(const Mesh& mesh, size_t dimensions) {
  Layout layout;
  layout.mesh = mesh;
  layout.splits.resize(dimensions);
  return layout;
}

std::vector<int> allocation_order(const Layout& layout, size_t dimensions) {
  if (!layout.order.empty()) return layout.order;
  std::vector<int> order = sequence(dimensions);
  if (!layout.strides.empty()) {
    const Shape strides = values_of(layout.strides);
    std::ranges::stable_sort(order, std::greater(),
                             [&](int dim) { return std::abs(strides[dim]); });
  }
  return order;
}

Layout ownership_of(const Layout& layout) {
  Layout ownership;
  ownership.mesh = layout.mesh;
  ownership.splits = layout.splits;
  ownership.partial = layout.partial;
  ownership.pending = layout.pending;
  ownership.preimage = layout.preimage;
  return ownership;
}

void check_shape(const std::vector<Size>& shape) {
  MF_USER_CHECK(shape.size() <= kMaxDimensions, "{} dimensions are more than the limit of {}",
                shape.size(), kMaxDimensions);
  MF_USER_CHECK(at_least(shape, 0), "shape {} has a negative size", bracketed(shape));
  int64_t room = kMaxElements;
  for (const Size& size : shape) {
    if (size.known()) room /= std::max<int64_t>(size.value(), 1);
  }
  MF_USER_CHECK(room > 0, "shape {} has more than the limit of 2^56 elements", bracketed(shape));
}

Layout Layout::bind(int world_size, const Sizes& sizes) const {
  Layout bound = *this;
  if (mesh) bound.mesh = mesh->bind(world_size, sizes);
  for (std::vector<Split>& dim : bound.splits) {
    for (Split& split : dim) split.arguments = bind_all(split.arguments, sizes);
  }
  bound.halo = bind_all(halo, sizes);
  bound.padding = bind_all(padding, sizes);
  bound.strides = bind_all(strides, sizes);
  bound.offset = offset.bind(sizes);
  return bound;
}

std::string Layout::to_string() const {
  std::vector<std::string> parts;
  if (mesh) {
    const auto dim_to_string = [](const std::vector<Split>& dim) {
      return dim.empty() ? "_" : join(dim, "*", split_to_string);
    };
    parts.push_back(formatted("{}[{}]", mesh->name(), join(splits, ", ", dim_to_string)));
  }
  const auto add = [&](std::string_view part, const auto& list) {
    if (!list.empty()) parts.push_back(formatted("{}({})", part, join(list)));
  };
  add(pending == "sum" ? "partial" : formatted("partial_{}", pending), partial);
  if (fills_halo(*this)) {
    const auto to_text = [](const Preimage::Surround& around) {
      return formatted("{}{}", around.width, around.is_periodic ? " periodic" : "");
    };
    parts.push_back(formatted("filled{}({})", preimage->keeps_share ? "_in_place" : "",
                              join(preimage->surrounds, ", ", to_text)));
  } else if (preimage) {
    const auto to_text = [](const Stretch<int64_t>& read) {
      return formatted("{} from {} by {} at {}", read.length, read.source, read.step, read.start);
    };
    parts.push_back(formatted("resized(dimension {} to {}, and {} on: {})", preimage->dim,
                              preimage->extent, preimage->reach,
                              join(preimage->stretches, ", ", to_text)));
  }
  add("order", order);
  add("halo", halo);
  add("padding", padding);
  add("strides", strides);
  if (!offset.is(0)) parts.push_back(formatted("offset({})", offset.to_string()));
  return join(parts, " ");
}

}  // namespace meshfuse
