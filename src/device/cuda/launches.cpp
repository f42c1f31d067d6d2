// Kernels, launched one by one or as a CUDA graph.
#include <utility>

#include "base/check.h"
#include "device/cuda/context.h"
#include "device/cuda/loading.h"
#include "device/cuda/printer.h"

namespace meshfuse {
namespace {

class CudaKernel : public LoadedKernel {
 public:
  CudaKernel(std::shared_ptr<Context> context, const Kernel& kernel, const std::string& binary)
      : context_(std::move(context)),
        threads_(kernel.threads),
        shared_bytes_(kernel.shared_bytes()),
        takes_table_(kernel.has(Opcode::Table)),
        reports_(kernel.has(Opcode::Report)),
        meets_(kernel.meets()) {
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
  ~CudaKernel() override {
    context_->enter_to_release();
    MF_CUDA_RELEASE(cuModuleUnload, module_);
  }

  void launch(const Launch& launch) const override {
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
    MF_CUDA(cuLaunchKernelEx, &config, function_, parameters_of(launch), nullptr);
    if (context_->nodes != nullptr) context_->nodes->push_back(capture_of(context_->stream).last);
  }

  CUDA_KERNEL_NODE_PARAMS as_node(const Launch& launch) const {
    return {function_,
            static_cast<unsigned>(launch.blocks),
            1,
            1,
            threads_,
            1,
            1,
            shared_bytes_,
            parameters_of(launch),
            nullptr,
            nullptr,
            nullptr};
  }

 private:
  // The driver only reads these. An i32 argument is the low half of its little-endian slot.
  void** parameters_of(const Launch& launch) const {
    thread_local std::vector<const void*> parameters;
    parameters.clear();
    for (const Launch::Buffer& buffer : launch.buffers) parameters.push_back(&buffer.pointer);
    for (const int64_t& argument : launch.arguments) parameters.push_back(&argument);
    if (takes_table_) parameters.push_back(&launch.table);
    if (reports_) parameters.push_back(&launch.fault);
    if (meets_) parameters.push_back(&launch.meeting);
    return const_cast<void**>(parameters.data());
  }

  std::shared_ptr<Context> context_;
  unsigned threads_;
  unsigned shared_bytes_;
  bool takes_table_;
  bool reports_;
  bool meets_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
};

class CudaRecording : public Recording {
 public:
  explicit CudaRecording(std::shared_ptr<Context> context) : context_(std::move(context)) {}
  // A graph that is running is freed when it ends.
  ~CudaRecording() override {
    context_->enter_to_release();
    if (executable_ != nullptr) MF_CUDA_RELEASE(cuGraphExecDestroy, executable_);
    if (graph_ != nullptr) MF_CUDA_RELEASE(cuGraphDestroy, graph_);
  }

  // The caller's stream may be one that cannot be captured.
  void capture(const std::function<void()>& work) {
    context_->enter();
    CUstream side = context_->side_stream();
    MF_CUDA(cuStreamBeginCapture, side, CU_STREAM_CAPTURE_MODE_RELAXED);
    {
      CUstream usual = std::exchange(context_->stream, side);
      context_->nodes = &nodes_;
      context_->beside = context_->before = {};
      const AtExit end([&] {
        context_->stream = usual;
        context_->nodes = nullptr;
        MF_CUDA_RELEASE(cuStreamEndCapture, side, &graph_);
      });
      work();
    }
    MF_CUDA(cuGraphInstantiateWithFlags, &executable_, graph_, 0);
  }

  void change(size_t position, const LoadedKernel& kernel, const Launch& launch) override {
    const CUDA_KERNEL_NODE_PARAMS node = static_cast<const CudaKernel&>(kernel).as_node(launch);
    context_->enter();
    MF_CUDA(cuGraphExecKernelNodeSetParams, executable_, nodes_[position], &node);
  }

  void replay() override {
    context_->enter();
    MF_CUDA(cuGraphLaunch, executable_, context_->stream);
  }

 private:
  std::shared_ptr<Context> context_;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
  std::vector<CUgraphNode> nodes_;
};

}  // namespace

std::shared_ptr<LoadedKernel> load_on_gpu(std::shared_ptr<Context> context, const Kernel& kernel,
                                          const std::string& binary) {
  return std::make_shared<CudaKernel>(std::move(context), kernel, binary);
}

std::unique_ptr<Recording> take_down_as_graph(std::shared_ptr<Context> context,
                                              const std::function<void()>& work) {
  auto recording = std::make_unique<CudaRecording>(std::move(context));
  recording->capture(work);
  return recording;
}

}  // namespace meshfuse
