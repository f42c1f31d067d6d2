#include "dlpack.h"

#include <algorithm>

namespace meshfuse::python {

// DLPack's C structures, of which nanobind declares only the innermost.
using DlTensor = nb::dlpack::dltensor;

struct DlManaged {
  DlTensor tensor;
  void* context;
  void (*deleter)(DlManaged*);
};

struct DlVersioned {
  uint32_t major, minor;
  void* context;
  void (*deleter)(DlVersioned*);
  uint64_t flags;
  DlTensor tensor;
};

struct ExchangeTable {
  uint32_t major, minor;
  const ExchangeTable* older;
  void *allocate, *managed_from_object;
  int (*managed_to_object)(DlVersioned*, void**);
  int (*view_of_object)(void*, DlTensor*);
  int (*current_stream)(int32_t device_type, int32_t device, void**);
};

namespace {

constexpr int kCpu = 1, kCuda = 2, kPinned = 3, kManaged = 13;
constexpr uint64_t kReadOnly = 1;
constexpr const char *kPlainName = "dltensor", *kVersionedName = "dltensor_versioned";

constexpr std::pair<DType, uint8_t> kTypeCodes[] = {
    {DType::F32, 2}, {DType::BF16, 4}, {DType::F16, 2},     {DType::F64, 2},    {DType::I64, 0},
    {DType::I32, 0}, {DType::I16, 0},  {DType::I8, 0},      {DType::U8, 1},     {DType::Bool, 6},
    {DType::C64, 5}, {DType::C128, 5}, {DType::F8E4M3, 10}, {DType::F8E5M2, 12}};

ArrayView view_of(const DlTensor& tensor, nb::object owner, bool is_read_only) {
  const auto* const found = std::ranges::find_if(kTypeCodes, [&](const auto& entry) {
    return entry.second == tensor.dtype.code &&
           8 * meshfuse::size_of(entry.first) == tensor.dtype.bits && tensor.dtype.lanes == 1;
  });
  if (found == std::end(kTypeCodes))
    throw UsageError(std::format("meshfuse has no type for DLPack's code {} with {} bits",
                                 tensor.dtype.code, tensor.dtype.bits));
  const int place = tensor.device.device_type;
  const bool is_on_gpu = place == kCuda || place == kManaged;
  if (!is_on_gpu && place != kCpu && place != kPinned)
    throw UsageError(std::format("DLPack's device type {} is neither the host nor CUDA", place));
  std::vector<int64_t> strides(tensor.ndim, 1);
  for (int dim = tensor.ndim - 1; dim > 0; --dim)
    strides[dim - 1] = strides[dim] * tensor.shape[dim];
  if (tensor.strides != nullptr) std::copy_n(tensor.strides, tensor.ndim, strides.begin());
  return {std::move(owner),   static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
          found->first,       {tensor.shape, tensor.shape + tensor.ndim},
          std::move(strides), is_on_gpu ? std::optional(tensor.device.device_id) : std::nullopt,
          is_read_only};
}

// It holds the memory and not the world, since any thread may release it at any time.
template <class Managed>
Managed* exported(const Tensor& tensor) {
  struct Export {
    Managed managed;
    std::shared_ptr<std::byte> data;
    std::vector<int64_t> sizes, strides;
  };
  auto* const own = new Export{{}, tensor.data(), tensor.local_shape(), tensor.strides()};
  // Outside its mesh, a tensor with no dimensions has no element.
  if (own->sizes.empty() && tensor.local_elements() == 0) own->sizes = own->strides = {0};
  const auto [place, number] = dlpack_device(tensor.world());
  const auto code =
      std::ranges::find(kTypeCodes, tensor.type(), &std::pair<DType, uint8_t>::first)->second;
  own->managed.tensor = {own->data.get(),
                         {place, number},
                         static_cast<int32_t>(own->sizes.size()),
                         {code, static_cast<uint8_t>(8 * meshfuse::size_of(tensor.type())), 1},
                         own->sizes.data(),
                         own->strides.data(),
                         0};
  own->managed.context = own;
  own->managed.deleter = [](Managed* managed) { delete static_cast<Export*>(managed->context); };
  if constexpr (std::is_same_v<Managed, DlVersioned>) own->managed.major = 1;
  return &own->managed;
}

// A consumer renames the capsule when it takes the tensor over.
template <class Managed>
nb::object capsule_for(const Tensor& tensor) {
  static constexpr const char* kName =
      std::is_same_v<Managed, DlVersioned> ? kVersionedName : kPlainName;
  PyObject* const capsule = PyCapsule_New(exported<Managed>(tensor), kName, [](PyObject* own) {
    if (PyCapsule_IsValid(own, kName) == 0) return;
    auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(own, kName));
    managed->deleter(managed);
  });
  if (capsule == nullptr) throw nb::python_error();
  return nb::steal(capsule);
}

void check_python(int status) {
  if (status != 0) throw nb::python_error();
}

}  // namespace

Framework::Framework(nb::handle array_type, nb::object from_dlpack, nb::object current_stream)
    : from_dlpack_(std::move(from_dlpack)), current_stream_(std::move(current_stream)) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object offered = nb::getattr(array_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(offered.ptr(), kName) != 0)
    table_ = static_cast<ExchangeTable*>(PyCapsule_GetPointer(offered.ptr(), kName));
  while (table_ != nullptr && (table_->major != 1 || table_->view_of_object == nullptr))
    table_ = table_->older;
}

std::optional<Framework::Stream> Framework::current_stream(int gpu) const {
  Stream stream = {};
  if (table_ != nullptr) {
    check_python(table_->current_stream(kCuda, gpu, &stream.handle));
    return stream;
  }
  if (current_stream_.is_none()) return std::nullopt;
  const nb::object pair = current_stream_(gpu);
  return Stream{PyLong_AsVoidPtr(pair[0].ptr()), pair[1]};
}

void keep_stream(const World& world, const nb::object& owner) {
  static const nb::handle kept = nb::dict().release();
  if (owner.is_valid()) kept[nb::int_(reinterpret_cast<intptr_t>(&world.state()))] = owner;
}

ArrayView view_by_protocol(nb::handle array, std::optional<void*> stream) {
  // DLPack calls CUDA's default stream 1.
  const bool is_on_gpu = stream && nb::cast<int>(array.attr("__dlpack_device__")()[0]) != kCpu;
  const nb::object number =
      is_on_gpu ? nb::int_(std::max<intptr_t>(reinterpret_cast<intptr_t>(*stream), 1))
                : nb::object(nb::none());
  nb::object capsule =
      array.attr("__dlpack__")("stream"_a = number, "max_version"_a = nb::make_tuple(1, 1));
  const bool is_versioned = PyCapsule_IsValid(capsule.ptr(), kVersionedName) != 0;
  void* const managed =
      PyCapsule_GetPointer(capsule.ptr(), is_versioned ? kVersionedName : kPlainName);
  if (managed == nullptr) throw nb::python_error();
  // The older form cannot say that an array may be written.
  if (!is_versioned)
    return view_of(static_cast<DlManaged*>(managed)->tensor, std::move(capsule), true);
  const auto& own = *static_cast<DlVersioned*>(managed);
  if (own.major != 1) throw UsageError(std::format("meshfuse reads DLPack 1, not {}", own.major));
  return view_of(own.tensor, std::move(capsule), (own.flags & kReadOnly) != 0);
}

ArrayView Framework::view(nb::handle array, std::optional<void*> stream) const {
  if (table_ == nullptr) return view_by_protocol(array, stream);
  DlTensor tensor;
  check_python(table_->view_of_object(array.ptr(), &tensor));
  return view_of(tensor, nb::borrow(array), false);
}

nb::object Framework::array_of(const Tensor& tensor) const {
  if (table_ == nullptr) return from_dlpack_(tensor);
  void* array = nullptr;
  check_python(table_->managed_to_object(exported<DlVersioned>(tensor), &array));
  return nb::steal(static_cast<PyObject*>(array));
}

void check_device(const ArrayView& view, const World& world) {
  const auto name = [](std::optional<int> gpu) {
    return gpu ? std::format("GPU {}", *gpu) : "the host";
  };
  if (view.gpu != world.gpu())
    throw UsageError(
        std::format("it is on {}, but the world is on {}", name(view.gpu), name(world.gpu())));
}

nb::object capsule_of(const Tensor& tensor, bool is_versioned) {
  return is_versioned ? capsule_for<DlVersioned>(tensor) : capsule_for<DlManaged>(tensor);
}

std::pair<int, int> dlpack_device(const World& world) {
  return {world.gpu() ? kCuda : kCpu, world.gpu().value_or(0)};
}

}  // namespace meshfuse::python
