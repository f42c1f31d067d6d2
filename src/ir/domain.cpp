#include "ir/domain.h"

#include <algorithm>

#include "base/text.h"
#include "ir/layout.h"
#include "ir/sizes.h"

namespace meshfuse {
namespace {

using StepKind = DomainStep::Kind;

// A digit of one logical dimension's index.
struct Digit {
  int dim;
  int64_t extent;
  // The path to it through the dimension's splits, 'a' for outer and 'b' for inner. Sorting by it
  // puts the digits in order.
  std::string path{};
  std::string on{};
};

// A loop axis is its digits, outermost first. Splitting a merged axis gives parts that no layout
// can describe: they are empty, and their digits are set aside.
using Axis = std::vector<Digit>;

class DomainBuilder {
 public:
  explicit DomainBuilder(const Shape& shape) : shape_(shape) {
    for (const int dim : sequence(shape.size())) loop_.emplace_back(1, Digit{dim, shape[dim]});
  }

  void apply(const DomainStep& step) {
    if (step.kind == StepKind::Split) return split(step);
    if (step.kind == StepKind::Merge) return merge(step);
    if (step.kind == StepKind::Parallelize) {
      if (!step.is_on_mesh()) return;
      Digit& digit = single(step.axes[0]);
      MF_USER_CHECK(digit.on.empty(), "the axis is on {} already", digit.on);
      digit.on = step.on;
      return;
    }
    std::vector<Axis> ordered;
    for (const int axis : loop_positions(step.axes, loop_.size())) ordered.push_back(loop_[axis]);
    MF_USER_CHECK(step.kind == StepKind::Reorder || set_aside_.empty(),
                  "parts of a merged axis cannot be allocated");
    (step.kind == StepKind::Reorder ? loop_ : allocation_) = std::move(ordered);
  }

  Layout layout(Layout pinned, const std::vector<Mesh>& meshes) const {
    for (const Axis& axis : loop_) {
      if (!is_on_mesh(axis)) continue;
      Layout layout =
          replicated(pinned.mesh ? *pinned.mesh : mesh_with(axis[0].on, meshes), shape_.size());
      for (const int dim : sequence(shape_.size())) layout.splits[dim] = splits(dim, *layout.mesh);
      MF_USER_CHECK(!pinned.mesh || pinned.splits == layout.splits,
                    "the steps give layout {}, but the value is pinned to {}", layout.to_string(),
                    ownership_of(pinned).to_string());
      pinned.mesh = layout.mesh;
      pinned.splits = layout.splits;
      break;
    }
    if (!allocation_.empty()) set_storage(pinned);
    return checked_layout(pinned, shape_.size());
  }

 private:
  static const Mesh& mesh_with(const std::string& name, const std::vector<Mesh>& meshes) {
    for (const Mesh& mesh : meshes) {
      if (contains(mesh.axes(), name, &MeshAxis::name)) return mesh;
    }
    return meshes[0];
  }

  static bool is_on_mesh(const Axis& axis) { return !axis.empty() && !axis[0].on.empty(); }

  void set_aside(Axis& axis) {
    set_aside_.append_range(axis);
    axis.clear();
  }

  Digit& single(int axis) {
    Axis& digits = loop_[loop_position(axis, loop_.size())];
    MF_USER_CHECK(digits.size() == 1, "a merged axis, or a part of one, cannot go on a mesh axis");
    return digits[0];
  }

  void split(const DomainStep& step) {
    const int64_t size = step.size.value();
    MF_USER_CHECK(size >= 1, "the size must be at least 1, not {}", size);
    const auto axis = loop_.begin() + loop_position(step.axes[0], loop_.size());
    if (axis->size() != 1) {
      set_aside(*axis);
      loop_.emplace(axis);
      return;
    }
    Digit& outer = axis->front();
    MF_USER_CHECK(outer.on.empty(), "the axis is on {} already", outer.on);
    MF_USER_CHECK(allocation_.empty(), "it must come before set_allocation");
    extent_before_split_[{outer.dim, outer.path}] = outer.extent;
    const int64_t rest = ceil_div(outer.extent, size);
    const Digit inner = {outer.dim, step.side == Side::Inner ? size : rest, outer.path + 'b'};
    outer = {outer.dim, step.side == Side::Inner ? rest : size, outer.path + 'a'};
    loop_.insert(axis + 1, Axis(1, inner));
  }

  void merge(const DomainStep& step) {
    Axis& outer = loop_[loop_position(step.axes[0], loop_.size())];
    const auto inner = loop_.begin() + loop_position(step.axes[1], loop_.size());
    MF_USER_CHECK(!is_on_mesh(outer) && !is_on_mesh(*inner), "a device axis cannot be merged");
    const bool describable = !outer.empty() && !inner->empty();
    outer.append_range(*inner);
    if (!describable) set_aside(outer);
    loop_.erase(inner);
  }

  std::vector<Digit> digits_of(int dim) const {
    std::vector<Digit> digits = set_aside_;
    for (const Axis& axis : loop_) digits.append_range(axis);
    std::erase_if(digits, [&](const Digit& digit) { return digit.dim != dim; });
    std::ranges::sort(digits, {}, &Digit::path);
    return digits;
  }

  // The indices that the digits under `path` span, the remainders of their splits included.
  int64_t padded_extent(int dim, const std::string& path) const {
    int64_t extent = 1;
    for (const Digit& digit : digits_of(dim)) {
      if (digit.path.starts_with(path)) extent = checked_mul(extent, digit.extent);
    }
    return extent;
  }

  // The extent that the axis at `path` had when it was made.
  int64_t extent_at(int dim, const std::string& path) const {
    const auto found = extent_before_split_.find({dim, path});
    return found == extent_before_split_.end() ? padded_extent(dim, path) : found->second;
  }

  // A device digit with `unit` indices to each of its values deals blocks of that size in turn.
  // That holds if every local digit outside it counts whole rounds of the deal.
  std::vector<Split> splits(int dim, const Mesh& mesh) const {
    std::vector<Split> splits;
    const std::vector<Digit> digits = digits_of(dim);
    int64_t share = shape_[dim];
    for (const Digit& digit : digits) {
      if (digit.on.empty()) continue;
      const int axis = mesh.axis(digit.on);
      const int64_t ranks = mesh.axis_size(axis);
      MF_USER_CHECK(digit.extent == ranks,
                    "an axis of size {} cannot go on {}, which has {} ranks: split it by {} first",
                    digit.extent, digit.on, ranks, ranks);
      int64_t unit = 1;
      for (size_t depth = 0; depth < digit.path.size(); ++depth) {
        const std::string inner = digit.path.substr(0, depth) + 'b';
        if (digit.path[depth] == 'a') {
          unit = checked_mul(unit, extent_at(dim, inner));
          continue;
        }
        const bool local_outside = std::ranges::any_of(digits, [&](const Digit& other) {
          return other.path < inner && other.on.empty() && other.extent > 1;
        });
        MF_USER_CHECK(!local_outside || padded_extent(dim, inner) == extent_at(dim, inner),
                      "the part of dimension {} that goes on {} must divide evenly", dim, digit.on);
      }
      const std::string& name = mesh.axes()[axis].name;
      if (share == 0 || (share % ranks == 0 && share / ranks == unit) ||
          (splits.empty() && ceil_div(share, ranks) == unit)) {
        splits.push_back({name});
      } else {
        splits.push_back({name, Split::Kind::Cyclic, {std::max<int64_t>(unit, 1)}});
      }
      // Only an even deal leaves every rank the same share to divide further.
      share = unit > 0 && share > 0 && share % (ranks * unit) == 0 ? share / ranks : -1;
    }
    return splits;
  }

  void set_storage(Layout& layout) const {
    MF_USER_CHECK(layout.order.empty() && layout.strides.empty() && layout.padding.empty(),
                  "set_allocation cannot be combined with order, strides or padding");
    std::vector<Digit> stored;
    for (const Axis& axis : allocation_) {
      for (const Digit& digit : axis) {
        const std::vector<Digit> digits = digits_of(digit.dim);
        if (std::ranges::find(digits, digit.path, &Digit::path)->on.empty())
          stored.push_back(digit);
      }
    }
    for (size_t i = 0; i < stored.size(); ++i) {
      const int dim = stored[i].dim;
      if (!contains(layout.order, dim)) {
        layout.order.push_back(dim);
        continue;
      }
      MF_USER_CHECK(
          stored[i - 1].dim == dim && stored[i - 1].path < stored[i].path,
          "set_allocation must keep the local parts of dimension {} together and in order", dim);
    }
    std::vector<Size> padding;
    for (const int dim : sequence(shape_.size())) {
      const auto parts = std::ranges::count(stored, dim, &Digit::dim);
      // A dimension that lies wholly on the mesh has one local index.
      if (parts == 0) layout.order.insert(layout.order.begin(), dim);
      const int64_t spare = parts > 1 ? padded_extent(dim, "") - shape_[dim] : 0;
      const bool sharded = layout.mesh && !layout.splits[dim].empty();
      MF_USER_CHECK(spare == 0 || !sharded,
                    "set_allocation: the local splits of sharded dimension {} must divide it", dim);
      padding.emplace_back(spare);
    }
    if (padding != std::vector<Size>(padding.size())) layout.padding = padding;
  }

  Shape shape_;
  std::vector<Axis> loop_;
  std::vector<Axis> allocation_;
  std::vector<Digit> set_aside_;
  std::map<std::pair<int, std::string>, int64_t> extent_before_split_;
};

}  // namespace

int loop_position(int axis, size_t count) {
  const int size = static_cast<int>(count);
  MF_USER_CHECK(axis >= -size && axis < size, "axis {} is out of range for {} loop axes", axis,
                size);
  return axis < 0 ? axis + size : axis;
}

std::vector<int> loop_positions(const std::vector<int>& axes, size_t count) {
  if (axes.empty()) return sequence(count);
  std::vector<int> order = mapped(axes, [&](int axis) { return loop_position(axis, count); });
  MF_USER_CHECK(std::ranges::is_permutation(order, sequence(count)),
                "it must list each of the {} loop axes once", count);
  return order;
}

bool DomainStep::is_on_mesh() const {
  static const std::set<std::string_view> within_kernel = {"BIDx", "BIDy", "BIDz",   "TIDx",
                                                           "TIDy", "TIDz", "vector", "unroll"};
  return kind == StepKind::Parallelize && !within_kernel.contains(on);
}

bool schedules_kernel(const std::vector<DomainStep>& steps) {
  bool describes_layout = false;
  for (const DomainStep& step : steps) {
    if (step.kind == StepKind::Parallelize && !step.is_on_mesh()) return true;
    describes_layout = describes_layout || step.kind == StepKind::Parallelize ||
                       step.kind == StepKind::SetAllocation;
  }
  return !steps.empty() && !describes_layout;
}

std::string DomainStep::to_string() const {
  switch (kind) {
    case StepKind::Split:
      return formatted("split({}, {}{})", axes[0], size.to_string(),
                       side == Side::Outer ? ", outer" : "");
    case StepKind::Merge: return formatted("merge({})", join(axes));
    case StepKind::Reorder: return formatted("reorder({})", bracketed(axes));
    case StepKind::Parallelize: return formatted("parallelize({}, {})", axes[0], on);
    case StepKind::SetAllocation: break;
  }
  return formatted("set_allocation({})", bracketed(axes));
}

void check_steps(const std::vector<DomainStep>& steps, size_t dimensions) {
  size_t count = dimensions;
  for (const DomainStep& step : steps) {
    in_context(step.to_string(), [&] {
      if (step.kind == StepKind::Reorder || step.kind == StepKind::SetAllocation) {
        loop_positions(step.axes, count);
      } else if (step.kind == StepKind::Merge) {
        MF_USER_CHECK(loop_position(step.axes[0], count) != loop_position(step.axes[1], count),
                      "it needs two different axes");
        --count;
      } else {
        loop_position(step.axes[0], count);
        if (step.kind == DomainStep::Kind::Split) ++count;
      }
    });
  }
}

Layout layout_from_steps(const std::vector<DomainStep>& steps, const std::vector<Size>& shape,
                         Layout pinned, const std::vector<Mesh>& meshes) {
  DomainBuilder builder(values_of(shape));
  for (const DomainStep& step : steps) in_context(step.to_string(), [&] { builder.apply(step); });
  return builder.layout(std::move(pinned), meshes);
}

std::vector<std::string> describe_domain(const Layout& layout, const LocalShape& sizes,
                                         const std::vector<int>& order) {
  std::vector<std::string> axes;
  for (const int dim : order) {
    for (const Split& split : layout.splits[dim]) {
      const int axis = layout.mesh->axis(split.axis);
      const int64_t from_end = std::ssize(layout.mesh->axes()) - 1 - axis;
      const std::string name = from_end < 3 ? formatted("DID{}", "xyz"[from_end]) : split.axis;
      axes.push_back(formatted("{}(i{}):{}", name, dim, layout.mesh->axis_size(axis)));
    }
  }
  for (const int dim : order) axes.push_back(formatted("i{}:{}", dim, sizes[dim]));
  return axes;
}

}  // namespace meshfuse
