#include "runtime/share.h"

#include <algorithm>

#include "access/ownership.h"
#include "base/text.h"
#include "ir/sizes.h"

namespace meshfuse {
namespace {

// Keeps the buffer for a strided run within the cache.
constexpr int64_t kLongestRun = int64_t{1} << 16;

bool may_overlap(const LocalShape& sizes, const std::vector<int64_t>& strides) {
  std::vector<std::pair<int64_t, int64_t>> dims;
  for (size_t d = 0; d < strides.size(); ++d) {
    if (sizes[d] > 1) dims.emplace_back(std::abs(strides[d]), sizes[d]);
  }
  std::ranges::sort(dims);
  int64_t reach = 0;
  for (const auto& [stride, size] : dims) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

}  // namespace

void for_each_run(const LocalBox& box, const Shape& shape, const std::vector<int64_t>& strides,
                  int64_t begin, int64_t end, const std::function<void(const Run&)>& visit) {
  if (begin >= end) return;
  // Inner dimensions that the rank holds whole and evenly spaced are walked as part of a run.
  size_t last = shape.size();
  int64_t inner = 1;
  const int64_t stride = shape.empty() ? 1 : strides.back();
  while (last > 1 && box.sizes[last - 1] == shape[last - 1] &&
         strides[last - 2] == stride * inner * shape[last - 1]) {
    inner *= shape[--last];
  }
  for (int64_t element = begin; element < end;) {
    Run run = {element % inner, 1, element % inner * stride, stride};
    int64_t rest = element / inner;
    int64_t weight = inner;
    for (size_t d = last; d-- > 0;) {
      const int64_t local = rest % box.sizes[d];
      const Span global = run_at(box.indices[d], local);
      if (d + 1 == last) run.count = global.length * inner - element % inner;
      run.position += global.start * weight;
      run.offset += local * strides[d];
      rest /= box.sizes[d];
      weight *= shape[d];
    }
    run.count = std::min({run.count, end - element, kLongestRun});
    visit(run);
    element += run.count;
  }
}

void check_share(const Tensor& tensor, const LocalBox& expected) {
  if (!expected.in_mesh) return;
  MF_USER_CHECK(tensor.local_shape() == expected.sizes,
                "the local shape is {}, but this rank's share of {} on {} is {}",
                bracketed(tensor.local_shape()), bracketed(tensor.shape()),
                tensor.layout().to_string(), bracketed(expected.sizes));
  MF_USER_CHECK(tensor.strides().size() == expected.sizes.size(),
                "strides {} do not suit local shape {}", bracketed(tensor.strides()),
                bracketed(expected.sizes));
  if (expected.elements() == 0) return;
  const auto address = reinterpret_cast<uintptr_t>(tensor.data().get());
  MF_USER_CHECK(address != 0 && address % size_of(tensor.type()) == 0,
                "{:#x} is no address for {} elements", address, name_of(tensor.type()));
}

LocalBox checked_share(const Tensor& tensor) {
  LocalBox box = local_box(tensor.layout(), tensor.shape(), tensor.world().rank());
  check_share(tensor, box);
  return box;
}

bool may_overlap(const Tensor& tensor) {
  return tensor.local_elements() > 0 && may_overlap(tensor.local_shape(), tensor.strides());
}

void check_halo(const Tensor& tensor, const Shape& widths) {
  if (widths.empty() || tensor.local_elements() == 0) return;
  Shape held = values_of(tensor.layout().halo);
  held.resize(widths.size());
  LocalShape sizes = tensor.local_shape();
  for (size_t dim = 0; dim < widths.size(); ++dim) {
    MF_USER_CHECK(held[dim] >= widths[dim], "its halo is ({}), but ({}) is to be filled",
                  join(held), join(widths));
    sizes[dim] += 2 * widths[dim];
  }
  MF_USER_CHECK(!may_overlap(sizes, tensor.strides()),
                "strides {} leave no room for a halo of ({})", bracketed(tensor.strides()),
                join(widths));
}

std::pair<std::byte*, int64_t> memory_for(const TensorForm& form, const Tensor& tensor,
                                          const TensorForm& declared) {
  const TensorForm& own = *tensor.form();
  const Layout& layout = declared.spec.layout;
  const bool has_its_strides = own.strides == declared.strides && layout.strides.empty();
  int64_t lead = own.lead_bytes - layout.offset.value() * size_of(tensor.type());
  // Only halos and padding are the tensor's own, of all that lies between its elements.
  if (!has_its_strides || !own.in_mesh || own.spec.layout.halo != layout.halo ||
      own.spec.layout.padding != layout.padding || own.lead_bytes != declared.lead_bytes) {
    const auto [low, high] = reach_of(own.sizes, own.strides);
    lead = tensor.local_elements() == 0 ? 0 : -low * size_of(tensor.type());
    MF_USER_CHECK(tensor.local_elements() == 0 ||
                      (high - low + 1 == tensor.local_elements() && !may_overlap(tensor) &&
                       (!has_its_strides || layout.halo.empty())),
                  "that must be dense or stored as its layout says, but has strides {} on {}",
                  bracketed(own.strides), own.spec.layout.to_string());
  }
  std::byte* const start = tensor.data().get() - lead;
  const int64_t room = own.bytes - (own.lead_bytes - lead);
  MF_USER_CHECK(form.bytes <= room,
                "it takes {} bytes on rank {}, and the input has {}. Make that from the plan's "
                "spec, which asks for the room",
                form.bytes, tensor.world().rank(), room);
  MF_USER_CHECK(reinterpret_cast<uintptr_t>(start) % size_of(form.spec.type) == 0,
                "its address is not aligned for {}", name_of(form.spec.type));
  return {start, room};
}

bool is_first_replica(const Layout& layout, int rank) {
  std::optional<std::vector<int>> place = layout.mesh->coordinates_of(rank);
  if (!place) return false;
  for (const std::vector<Split>& splits : layout.splits) {
    for (const Split& split : splits) (*place)[layout.mesh->axis(split.axis)] = 0;
  }
  return *place == std::vector<int>(place->size());
}

}  // namespace meshfuse
