#include "meshfuse/tensor.h"

#include <algorithm>
#include <cstring>

#include "access/ownership.h"
#include "base/host.h"
#include "base/text.h"
#include "ir/layout.h"
#include "runtime/share.h"
#include "runtime/world_state.h"

namespace meshfuse {
namespace {

// The share's elements where the host can reach them: a copy, if they are on a GPU.
class HostImage {
 public:
  HostImage(const Tensor& tensor, bool needs_contents)
      : endpoint_(tensor.world().state().endpoint), zero_(tensor.data().get()) {
    tensor.world().state().synchronize();
    if (endpoint_.device().is_host()) return;
    const int size = size_of(tensor.type());
    const auto [low, high] = reach_of(tensor.local_shape(), tensor.strides());
    on_device_ = zero_ + low * size;
    bytes_ = (high - low + 1) * size;
    copy_ = allocate_host(bytes_);
    zero_ = copy_.get() - low * size;
    // What lies between a view's elements must go back unchanged.
    if (!needs_contents && bytes_ == tensor.local_elements() * size && !may_overlap(tensor)) return;
    endpoint_.device().copy(copy_.get(), on_device_, bytes_);
    endpoint_.synchronize();
  }

  std::byte* zero() const { return zero_; }

  void write_back() const {
    if (!copy_) return;
    endpoint_.device().copy(on_device_, copy_.get(), bytes_);
    endpoint_.synchronize();
  }

 private:
  Endpoint& endpoint_;
  std::byte* zero_;
  std::byte* on_device_ = nullptr;
  int64_t bytes_ = 0;
  std::shared_ptr<std::byte> copy_;
};

// Hands each run of the share to `handle`, by way of a buffer if its elements are apart.
void transfer(const Tensor& tensor, const Tensor::RunHandler& handle, bool writes) {
  const LocalBox box = checked_share(tensor);
  if (box.elements() == 0) return;
  const std::lock_guard guard(tensor.world().state().mutex);
  const HostImage image(tensor, !writes);
  const int64_t size = size_of(tensor.type());
  // Elements that share memory are written in one order, so that replicas agree.
  const int64_t grain = writes && may_overlap(tensor) ? box.elements() : kElementGrain;
  parallel_for(box.elements(), grain, [&](int64_t begin, int64_t end) {
    std::vector<std::byte> gathered;
    for_each_run(box, tensor.shape(), tensor.strides(), begin, end, [&](const Run& run) {
      std::byte* first = image.zero() + run.offset * size;
      if (run.stride == 1 || run.count == 1) return handle(run.position, run.count, first);
      gathered.resize(run.count * size);
      if (writes) handle(run.position, run.count, gathered.data());
      for (int64_t i = 0; i < run.count; ++i) {
        std::byte* apart = first + i * run.stride * size;
        std::memcpy(writes ? apart : &gathered[i * size], writes ? &gathered[i * size] : apart,
                    size);
      }
      if (!writes) handle(run.position, run.count, gathered.data());
    });
  });
  if (writes) image.write_back();
}

}  // namespace

std::shared_ptr<const TensorForm> TensorForm::of(const World& world, const TensorSpec& spec) {
  MF_USER_CHECK(spec.layout.mesh, "a tensor's layout needs a mesh");
  const Layout layout = checked_layout(spec.layout.bind(world.size()), spec.shape.size());
  const LocalBox box = local_box(layout, spec.shape, world.rank());
  return std::make_shared<TensorForm>(TensorForm{{spec.type, spec.shape, layout},
                                                 box.in_mesh,
                                                 box.sizes,
                                                 box.strides,
                                                 std::max(box.bytes(spec.type), spec.room),
                                                 box.offset * size_of(spec.type)});
}

Tensor::Tensor(const World& world, const TensorSpec& spec)
    : Tensor(world, TensorForm::of(world, spec)) {}

Tensor::Tensor(World world, std::shared_ptr<const TensorForm> form)
    : world_(std::move(world)), form_(std::move(form)) {
  const std::lock_guard guard(world_.state().mutex);
  const std::shared_ptr<std::byte> memory = world_.state().endpoint.device().allocate(form_->bytes);
  data_ = {memory, memory.get() + form_->lead_bytes};
}

Tensor Tensor::zeros(const World& world, const TensorSpec& spec) {
  Tensor tensor(world, spec);
  tensor.write([&](int64_t /*position*/, int64_t count, std::byte* elements) {
    std::memset(elements, 0, count * size_of(spec.type));
  });
  return tensor;
}

Tensor Tensor::borrow(const World& world, const TensorSpec& spec, void* data,
                      const LocalShape& sizes, const std::vector<int64_t>& strides, int64_t room) {
  const auto form =
      std::make_shared<TensorForm>(*TensorForm::of(world, {spec.type, spec.shape, spec.layout}));
  form->sizes = sizes;
  if (!strides.empty() && strides != form->strides) {
    form->strides = strides;
    const auto [low, high] =
        reach_of(strides.size() == sizes.size() ? sizes : LocalShape(), strides);
    form->lead_bytes = checked_mul(-low, size_of(spec.type));
    form->bytes = product(sizes) == 0 ? 0 : checked_mul(high - low + 1, size_of(spec.type));
  }
  form->bytes = std::max(form->bytes, room);
  if (data != nullptr && form->in_mesh && form->strides.size() == sizes.size() &&
      product(sizes) > 0) {
    const auto [low, high] = reach_of(sizes, form->strides);
    for (const int64_t end : {low, high}) {
      const uintptr_t address =
          reinterpret_cast<uintptr_t>(data) + checked_mul(end, size_of(spec.type));
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may be no object's.
      MF_USER_CHECK(
          world.state().endpoint.device().reaches(reinterpret_cast<std::byte*>(address)),
          "borrow: local shape {} with strides {} from {} on reaches {:#x}, which is not memory of "
          "device {}",
          bracketed(sizes), bracketed(form->strides), data, address, world.device());
    }
  }
  return {world, form, {std::shared_ptr<std::byte>(), static_cast<std::byte*>(data)}};
}

DType Tensor::type() const { return form_->spec.type; }
const Shape& Tensor::shape() const { return form_->spec.shape; }
const Layout& Tensor::layout() const { return form_->spec.layout; }
const LocalShape& Tensor::local_shape() const { return form_->sizes; }
const std::vector<int64_t>& Tensor::strides() const { return form_->strides; }
int64_t Tensor::local_elements() const { return form_->in_mesh ? product(form_->sizes) : 0; }

void Tensor::write(const RunHandler& produce) const { transfer(*this, produce, /*writes=*/true); }

void Tensor::read(const RunHandler& consume) const { transfer(*this, consume, /*writes=*/false); }

Tensor shard(const Array& global, const Layout& layout, const World& world) {
  Tensor tensor(world, {global.type(), global.shape(), layout});
  const int size = size_of(global.type());
  write_value(tensor, [&](int64_t position, int64_t count, std::byte* elements) {
    std::memcpy(elements, global.data() + position * size, count * size);
  });
  return tensor;
}

Array unshard(const Tensor& tensor) {
  if (!partial_axes(tensor.layout()).empty())
    return sum_of_addends(unshard(stacked_addends(tensor)));
  const World& world = tensor.world();
  const int64_t size = size_of(tensor.type());
  Array global(tensor.type(), tensor.shape());
  world.agree([&] {
    // A bad id that a replica met is reported now, and not by its next call.
    if (!is_first_replica(tensor.layout(), world.rank())) return world.synchronize();
    tensor.read([&](int64_t position, int64_t count, std::byte* elements) {
      std::memcpy(global.data() + position * size, elements, count * size);
    });
  });
  if (world.size() == 1) return global;

  std::vector<LocalBox> boxes;
  int64_t most = 0;
  for (const int rank : sequence(world.size())) {
    boxes.push_back(is_first_replica(tensor.layout(), rank)
                        ? local_box(tensor.layout(), tensor.shape(), rank)
                        : LocalBox());
    most = std::max(most, boxes.back().elements());
  }
  const int64_t batch = std::max<int64_t>(1, (int64_t{64} << 20) / size / world.size());
  for (int64_t begin = 0; begin < most; begin += batch) {
    const auto in_batch = [&](int rank, auto visit) {
      const LocalBox& box = boxes[rank];
      for_each_run(box, tensor.shape(), box.strides, begin, std::min(begin + batch, box.elements()),
                   [&](const Run& run) {
                     visit(reinterpret_cast<char*>(global.data()) + run.position * size,
                           run.count * size);
                   });
    };
    std::string own;
    in_batch(world.rank(), [&](const char* place, int64_t bytes) { own.append(place, bytes); });
    const std::vector<std::string> parts = world.all_gather(own);
    for (const int rank : sequence(world.size())) {
      size_t taken = 0;
      in_batch(rank,
               [&](char* place, int64_t bytes) { taken += parts[rank].copy(place, bytes, taken); });
    }
  }
  return global;
}

}  // namespace meshfuse
