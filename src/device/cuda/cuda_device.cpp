#include "device/cuda/cuda_device.h"

#include <nvtx3/nvToolsExt.h>

#include <utility>

#include "base/check.h"
#include "base/integer.h"
#include "device/cuda/compiler.h"
#include "device/cuda/context.h"
#include "device/cuda/cudnn.h"
#include "device/cuda/loading.h"

namespace meshfuse {
namespace {

std::byte* pointer_to(CUdeviceptr address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  return reinterpret_cast<std::byte*>(address);
}

std::string name_of_gpu(CUdevice device) {
  char text[256] = {};
  MF_CUDA(cuDeviceGetName, text, sizeof text, device);
  return text;
}

class CudaEvent : public Event {
 public:
  explicit CudaEvent(std::shared_ptr<Context> context) : context_(std::move(context)) {
    context_->enter();
    MF_CUDA(cuEventCreate, &event_, CU_EVENT_DEFAULT);
    MF_CUDA(cuEventRecord, event_, context_->stream);
  }
  ~CudaEvent() override { MF_CUDA_RELEASE(cuEventDestroy, event_); }

  bool reached() const override {
    context_->enter();
    const BesideCapture beside;
    const CUresult result = cuda_driver().cuEventQuery(event_);
    if (result != CUDA_ERROR_NOT_READY) check_cuda(result, "work on the GPU");
    return result == CUDA_SUCCESS;
  }

  double microseconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    MF_CUDA(cuEventElapsedTime, &milliseconds, handle(earlier), event_);
    return 1e3 * milliseconds;
  }

  static CUevent handle(const Event& event) { return dynamic_cast<const CudaEvent&>(event).event_; }

 private:
  std::shared_ptr<Context> context_;
  CUevent event_ = nullptr;
};

class CudaDevice : public Device {
 public:
  explicit CudaDevice(int ordinal) : context_(std::make_shared<Context>(ordinal)) {
    MF_USER_CHECK(context_->architecture >= 80,
                  "{} is sm_{}, and meshfuse needs sm_80 or later; use the host device",
                  name_of_gpu(context_->device), context_->architecture);
  }

  bool is_host() const override { return false; }
  std::string description() const override { return name_of_gpu(context_->device); }
  std::optional<int> gpu() const override { return context_->ordinal; }

  std::string identity() const override {
    CUuuid uuid = {};
    MF_CUDA(cuDeviceGetUuid, &uuid, context_->device);
    return {uuid.bytes, sizeof uuid.bytes};
  }

  GpuProperties properties() const override {
    return {context_->attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            context_->attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
            context_->attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
            context_->attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
            context_->attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0
                ? GpuProperties().cluster_blocks
                : 1,
            MESHFUSE_HAS_CUDNN,
            // Kilohertz, and bits that move twice in each cycle.
            context_->attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1000 *
                context_->attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 4000};
  }

  void* stream() override {
    context_->enter();
    return context_->stream;
  }

  // An event cannot cross the edge of a capture, so there the order is the caller's to keep.
  void set_stream(void* stream) override {
    auto* const next = static_cast<CUstream>(stream);
    if (next == context_->stream) return;
    if (is_capturing() == (capture_of(next).graph != nullptr)) {
      const CudaEvent earlier_work(context_);
      MF_CUDA(cuStreamWaitEvent, next, CudaEvent::handle(earlier_work), 0);
    }
    context_->stream = next;
  }

  void use_second_stream(bool uses) override {
    if (!uses) {
      if (context_->first_stream)
        context_->stream = *std::exchange(context_->first_stream, std::nullopt);
      return;
    }
    // The driver makes this its highest priority, so NCCL's kernels need not wait for a large grid.
    constexpr int kPriority = -100;
    context_->enter();
    if (context_->second_stream == nullptr)
      MF_CUDA(cuStreamCreateWithPriority, &context_->second_stream, CU_STREAM_NON_BLOCKING,
              kPriority);
    context_->first_stream = std::exchange(context_->stream, context_->second_stream);
  }

  void forget_stream(const std::function<void()>& first) override {
    const bool was_own =
        std::exchange(context_->stream, context_->own_stream) == context_->own_stream;
    first();
    if (was_own) return;
    context_->enter();
    MF_CUDA(cuCtxSynchronize);
  }

  bool is_capturing() override {
    context_->enter();
    return capture_of(context_->stream).graph != nullptr;
  }

  // The graph's last owner may not call CUDA, as releasing memory could. So it only leaves a mark.
  void keep_for_capture(const std::vector<std::shared_ptr<std::byte>>& memories) override {
    using Mark = std::shared_ptr<int>;
    std::erase_if(captured_, [](const auto& entry) { return entry.first.expired(); });
    auto* const mark = new Mark(std::make_shared<int>());
    captured_.emplace_back(*mark, memories);
    CUuserObject object = nullptr;
    MF_CUDA(
        cuUserObjectCreate, &object, mark, [](void* own) { delete static_cast<Mark*>(own); }, 1,
        CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    MF_CUDA(cuGraphRetainUserObject, capture_of(context_->stream).graph, object, 1,
            CU_GRAPH_USER_OBJECT_MOVE);
  }

  // The pool waits for no kernel, as cuMemFree does, but IPC handles cannot name its memory.
  std::shared_ptr<std::byte> new_block(int64_t bytes) override {
    const bool is_pooled = !exports_blocks();
    CUstream stream = is_capturing() ? context_->side_stream() : context_->stream;
    const BesideCapture beside;
    CUdeviceptr address = 0;
    check_cuda(is_pooled
                   ? cuda_driver().cuMemAllocFromPoolAsync(&address, bytes, context_->pool, stream)
                   : cuda_driver().cuMemAlloc(&address, bytes),
               formatted("allocating {} bytes on the GPU", bytes).c_str());
    if (stream != context_->stream) MF_CUDA(cuStreamSynchronize, stream);
    return {pointer_to(address), [context = context_, is_pooled](std::byte* pointer) {
              context->enter_to_release();
              is_pooled ? MF_CUDA_RELEASE(cuMemFreeAsync, address_of(pointer), context->stream)
                        : MF_CUDA_RELEASE(cuMemFree, address_of(pointer));
            }};
  }

  std::string handle_of(const std::shared_ptr<std::byte>& block) override {
    context_->enter();
    CUipcMemHandle handle = {};
    MF_CUDA(cuIpcGetMemHandle, &handle, address_of(block.get()));
    return {handle.reserved, sizeof handle.reserved};
  }

  std::shared_ptr<std::byte> map(const std::string& name, int64_t /*bytes*/) override {
    context_->enter();
    CUipcMemHandle handle = {};
    name.copy(handle.reserved, sizeof handle.reserved);
    CUdeviceptr address = 0;
    MF_CUDA(cuIpcOpenMemHandle, &address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    return {pointer_to(address), [context = context_](std::byte* pointer) {
              context->enter_to_release();
              MF_CUDA_RELEASE(cuIpcCloseMemHandle, address_of(pointer));
            }};
  }

  bool admit(const Device& other) override {
    const CUdevice guest = dynamic_cast<const CudaDevice&>(other).context_->device;
    if (guest == context_->device) return true;
    int can_access = 0;
    MF_CUDA(cuDeviceCanAccessPeer, &can_access, guest, context_->device);
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, guest},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (can_access != 0) MF_CUDA(cuMemPoolSetAccess, context_->pool, &access, 1);
    return can_access != 0;
  }

  // For an address that CUDA does not know, the type stays 0.
  bool reaches(const std::byte* address) override {
    context_->enter();
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0;
    int ordinal = 0;
    unsigned is_managed = 0;
    void* answers[] = {&type, &ordinal, &is_managed};
    MF_CUDA(cuPointerGetAttributes, std::size(asked), asked, answers, address_of(address));
    return type == CU_MEMORYTYPE_HOST || is_managed != 0 ||
           (type == CU_MEMORYTYPE_DEVICE && ordinal == context_->ordinal);
  }

  std::shared_ptr<std::byte> allocate_staging(int64_t bytes) override {
    context_->enter();
    void* memory = nullptr;
    MF_CUDA(cuMemAllocHost, &memory, std::max<int64_t>(bytes, 1));
    return {static_cast<std::byte*>(memory), [context = context_](std::byte* pointer) {
              context->enter_to_release();
              MF_CUDA_RELEASE(cuMemFreeHost, pointer);
            }};
  }

  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes == 0) return;
    context_->enter();
    MF_CUDA(cuMemcpyAsync, address_of(to), address_of(from), bytes, context_->stream);
  }

  std::shared_ptr<LoadedKernel> load(const Kernel& kernel, const std::string& source) override {
    return load_on_gpu(context_, kernel, *compile_cuda(source, context_->architecture));
  }

  std::shared_ptr<LoadedCall> load_call(const CallForm& form) override {
#if MESHFUSE_HAS_CUDNN
    if (const auto* attention = std::get_if<FusedAttention>(&form)) {
      if (!cudnn_) cudnn_ = make_cudnn(*this);
      return load_on_cudnn(cudnn_, *attention);
    }
#endif
    if (const auto* fourier = std::get_if<Fourier>(&form))
      return load_on_cufft(*this, *fourier, cufft_scratch_);
    return load_on_cublas(*this, std::get<Gemm>(form), cublas_);
  }

  std::unique_ptr<Recording> take_down(const std::function<void()>& work) override {
    return take_down_as_graph(context_, work);
  }

  void start_step(bool is_beside) override {
    if (CUgraphNode last = capture_of(context_->stream).last) context_->beside.push_back(last);
    if (!is_beside) context_->before = std::exchange(context_->beside, {});
    MF_CUDA(cuStreamUpdateCaptureDependencies_v2, context_->stream, context_->before.data(),
            nullptr, context_->before.size(), CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  }

  void push_range(const std::string& name) override { nvtxRangePushA(name.c_str()); }
  void pop_range() override { nvtxRangePop(); }

  std::shared_ptr<Event> record() override { return std::make_shared<CudaEvent>(context_); }

  void wait(const Event& event) override {
    context_->enter();
    MF_CUDA(cuStreamWaitEvent, context_->stream, CudaEvent::handle(event), 0);
  }

 private:
  std::shared_ptr<Context> context_;
  std::shared_ptr<Cublas> cublas_;
  std::shared_ptr<Cudnn> cudnn_;
  CufftScratch cufft_scratch_;
  // What each of the caller's graphs uses, until its mark expires.
  std::vector<std::pair<std::weak_ptr<int>, std::vector<std::shared_ptr<std::byte>>>> captured_;
};

}  // namespace

VisibleGpus visible_gpus() { return {cuda_driver().gpus, cuda_driver().problem}; }

std::string driver_version() {
  if (cuda_driver().gpus == 0) throw Error(cuda_driver().problem);
  int version = 0;
  MF_CUDA(cuDriverGetVersion, &version);
  return formatted("{}.{}", version / 1000, version % 1000 / 10);
}

std::vector<Gpu> describe_gpus() {
  std::vector<CUdevice> devices(cuda_driver().gpus);
  for (const int ordinal : sequence(devices.size()))
    MF_CUDA(cuDeviceGet, &devices[ordinal], ordinal);
  std::vector<Gpu> gpus;
  for (const CUdevice device : devices) {
    size_t bytes = 0;
    MF_CUDA(cuDeviceTotalMem, &bytes, device);
    Gpu& gpu = gpus.emplace_back(
        Gpu{name_of_gpu(device), architecture_of(device), static_cast<int64_t>(bytes), {}});
    for (const int other : sequence(devices.size())) {
      int can_access = 0;
      if (devices[other] != device)
        MF_CUDA(cuDeviceCanAccessPeer, &can_access, device, devices[other]);
      if (can_access != 0) gpu.peers.push_back(other);
    }
  }
  return gpus;
}

std::shared_ptr<Device> make_cuda_device(int ordinal) {
  return std::make_shared<CudaDevice>(ordinal);
}

}  // namespace meshfuse
