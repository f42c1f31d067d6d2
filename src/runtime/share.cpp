#include "runtime/share.h"

#include <algorithm>

#include "access/ownership.h"
#include "base/text.h"

namespace meshfuse {
namespace {

// Keeps the buffer for a strided run within the cache.
constexpr int64_t kLongestRun = int64_t{1} << 16;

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
  if (tensor.local_elements() == 0) return false;
  std::vector<std::pair<int64_t, int64_t>> dims;
  for (size_t d = 0; d < tensor.strides().size(); ++d) {
    if (tensor.local_shape()[d] > 1)
      dims.emplace_back(std::abs(tensor.strides()[d]), tensor.local_shape()[d]);
  }
  std::sort(dims.begin(), dims.end());
  int64_t reach = 0;
  for (const auto& [stride, size] : dims) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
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
