#include "device/cuda/cuda_device.h"

#include <limits>

#include "base/check.h"
#include "device/cuda/compiler.h"
#include "device/cuda/cublas.h"
#include "device/cuda/driver.h"
#include "device/cuda/printer.h"

namespace meshfuse {
namespace {

CUdeviceptr address_of(const std::byte* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// A GPU's primary context, which the CUDA runtime and NCCL use too, with a stream and a memory
// pool. Whatever was made in it keeps it alive.
struct Context {
  explicit Context(int ordinal) {
    MF_CUDA(cuDeviceGet, &device, ordinal);
    architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    MF_CUDA(cuDevicePrimaryCtxRetain, &context, device);
    enter();
    MF_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CUmemPoolProps properties = {};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
    MF_CUDA(cuMemPoolCreate, &pool, &properties);
    // Released memory stays in the pool for the next call.
    cuuint64_t keep = std::numeric_limits<cuuint64_t>::max();
    MF_CUDA(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep);
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() {
    enter_to_release();
    // The last frees are still in the stream.
    MF_CUDA_RELEASE(cuStreamSynchronize, stream);
    MF_CUDA_RELEASE(cuMemPoolDestroy, pool);
    MF_CUDA_RELEASE(cuStreamDestroy, stream);
    MF_CUDA_RELEASE(cuDevicePrimaryCtxRelease, device);
  }

  void enter() const { MF_CUDA(cuCtxSetCurrent, context); }
  void enter_to_release() const { MF_CUDA_RELEASE(cuCtxSetCurrent, context); }

  int attribute(CUdevice_attribute which) const {
    int value = 0;
    MF_CUDA(cuDeviceGetAttribute, &value, which, device);
    return value;
  }

  CUdevice device = 0;
  int architecture = 0;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUmemoryPool pool = nullptr;
};

class CudaEvent : public Event {
 public:
  explicit CudaEvent(std::shared_ptr<Context> context) : context_(std::move(context)) {
    context_->enter();
    MF_CUDA(cuEventCreate, &event_, CU_EVENT_DEFAULT);
    MF_CUDA(cuEventRecord, event_, context_->stream);
  }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override { MF_CUDA_RELEASE(cuEventDestroy, event_); }

  bool reached() const override {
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

class CudaKernel : public LoadedKernel {
 public:
  CudaKernel(std::shared_ptr<Context> context, const Kernel& kernel, const std::string& binary)
      : context_(std::move(context)),
        threads_(kernel.threads),
        shared_bytes_(kernel.shared_bytes()),
        takes_table_(kernel.has(Opcode::Table)),
        reports_(kernel.has(Opcode::Report)) {
    if (kernel.resident_blocks > 0) {
      // Asking for just too much shared memory for one more block is how to keep it out.
      const int per_multiprocessor =
          context_->attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
      shared_bytes_ =
          std::max<unsigned>(shared_bytes_, per_multiprocessor / (kernel.resident_blocks + 1));
    }
    context_->enter();
    MF_CUDA(cuModuleLoadData, &module_, binary.data());
    MF_CUDA(cuModuleGetFunction, &function_, module_, kKernelName);
    MF_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            static_cast<int>(shared_bytes_));
  }
  CudaKernel(const CudaKernel&) = delete;
  CudaKernel& operator=(const CudaKernel&) = delete;
  ~CudaKernel() override {
    context_->enter_to_release();
    MF_CUDA_RELEASE(cuModuleUnload, module_);
  }

  void launch(const Launch& launch) const override {
    // The driver only reads these. An i32 argument is the low half of its little-endian slot.
    thread_local std::vector<const void*> parameters;
    parameters.clear();
    for (const Launch::Buffer& buffer : launch.buffers) parameters.push_back(&buffer.pointer);
    for (const int64_t& argument : launch.arguments) parameters.push_back(&argument);
    if (takes_table_) parameters.push_back(&launch.table);
    if (reports_) parameters.push_back(&launch.fault);
    context_->enter();
    CUlaunchAttribute early = {};
    early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config = {static_cast<unsigned>(launch.blocks),
                                   1,
                                   1,
                                   threads_,
                                   1,
                                   1,
                                   shared_bytes_,
                                   context_->stream,
                                   &early,
                                   context_->architecture >= 90 ? 1U : 0U};
    MF_CUDA(cuLaunchKernelEx, &config, function_, const_cast<void**>(parameters.data()), nullptr);
  }

 private:
  std::shared_ptr<Context> context_;
  unsigned threads_;
  unsigned shared_bytes_;
  bool takes_table_;
  bool reports_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
};

class CudaDevice : public Device {
 public:
  explicit CudaDevice(int ordinal) : context_(std::make_shared<Context>(ordinal)) {
    MF_USER_CHECK(context_->architecture >= 80,
                  "{} is sm_{}, and meshfuse needs sm_80 or later; use the host device", name(),
                  context_->architecture);
  }

  bool is_host() const override { return false; }
  std::string description() const override { return name(); }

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
                : 1};
  }

  void* stream() override {
    context_->enter();
    return context_->stream;
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    context_->enter();
    CUdeviceptr address = 0;
    const CUresult result = cuda_driver().cuMemAllocFromPoolAsync(
        &address, std::max<int64_t>(bytes, 1), context_->pool, context_->stream);
    if (result != CUDA_SUCCESS)
      check_cuda(result, fmt::format("allocating {} bytes on the GPU", bytes).c_str());
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
    return {reinterpret_cast<std::byte*>(address), [context = context_](std::byte* pointer) {
              context->enter_to_release();
              MF_CUDA_RELEASE(cuMemFreeAsync, address_of(pointer), context->stream);
            }};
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
    return std::make_shared<CudaKernel>(context_, kernel,
                                        *compile_cuda(source, context_->architecture));
  }

  std::shared_ptr<LoadedProduct> load_product(const Gemm& gemm) override {
    if (!cublas_) cublas_ = make_cublas(*this);
    return load_on_cublas(cublas_, gemm);
  }

  std::shared_ptr<Event> record() override { return std::make_shared<CudaEvent>(context_); }

  void wait(const Event& event) override {
    context_->enter();
    MF_CUDA(cuStreamWaitEvent, context_->stream, CudaEvent::handle(event), 0);
  }

 private:
  std::string name() const {
    char text[256] = {};
    MF_CUDA(cuDeviceGetName, text, sizeof text, context_->device);
    return text;
  }

  std::shared_ptr<Context> context_;
  std::shared_ptr<Cublas> cublas_;
};

}  // namespace

VisibleGpus visible_gpus() { return {cuda_driver().gpus, cuda_driver().problem}; }

std::shared_ptr<Device> make_cuda_device(int ordinal) {
  return std::make_shared<CudaDevice>(ordinal);
}

}  // namespace meshfuse
