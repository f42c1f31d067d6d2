#include "device/cuda/cudnn.h"

#include <cudnn_frontend.h>

#include <map>
#include <mutex>
#include <unordered_map>

#include "base/check.h"
#include "base/shared_library.h"

// The frontend finds cuDNN's functions through this.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace meshfuse {
namespace {

namespace fe = cudnn_frontend;
using Attributes = std::shared_ptr<fe::graph::Tensor_attributes>;

// Of a workspace.
constexpr int kAlignment = 256;

void check(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Error(formatted("{} failed: {}", call, fe::detail::get_error_string(status)));
}

void check(fe::error_t result, const char* action) {
  if (result.is_bad())
    throw Error(formatted("cuDNN cannot {} attention: {}", action, result.get_message()));
}

// A tensor's id is its position among the call's arguments, from 1.
class GraphBuilder {
 public:
  GraphBuilder(const FusedAttention& form, fe::graph::Graph& graph) : form_(form), graph_(graph) {
    graph.set_io_data_type(element_type())
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  void build() {
    const Attributes q = input(element_type());
    const Attributes k = input(element_type());
    const Attributes v = input(element_type());
    if (!form_.is_backward) {
      const bool has_statistics = form_.tensors.size() % 2 != 0;
      const auto [result, statistics] = graph_.sdpa(
          q, k, v, masked(fe::graph::SDPA_attributes()).set_generate_stats(has_statistics));
      describe(result->set_output(true), element_type());
      if (has_statistics) describe(statistics->set_output(true), fe::DataType_t::FLOAT);
      return;
    }
    const Attributes result = input(element_type());
    const Attributes statistics = input(fe::DataType_t::FLOAT);
    const Attributes adjoint = input(element_type());
    for (const Attributes& gradient : graph_.sdpa_backward(
             q, k, v, result, adjoint, statistics,
             masked(fe::graph::SDPA_backward_attributes()).set_deterministic_algorithm(true)))
      describe(gradient->set_output(true), element_type());
  }

 private:
  fe::DataType_t element_type() const {
    return form_.type == DType::F16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16;
  }

  fe::graph::Tensor_attributes& describe(fe::graph::Tensor_attributes& tensor,
                                         fe::DataType_t type) {
    const auto& [sizes, strides] = form_.tensors.at(described_++);
    return tensor.set_uid(described_)
        .set_data_type(type)
        .set_dim({sizes.begin(), sizes.end()})
        .set_stride({strides.begin(), strides.end()});
  }

  Attributes input(fe::DataType_t type) {
    fe::graph::Tensor_attributes tensor;
    return graph_.tensor(describe(tensor, type));
  }

  template <class Options>
  Options masked(Options options) {
    options.set_attn_scale(static_cast<float>(form_.scale));
    if (form_.is_causal) {
      const bool is_square = form_.queries == form_.keys && !form_.has_lengths;
      options
          .set_diagonal_alignment(is_square ? fe::DiagonalAlignment_t::TOP_LEFT
                                            : fe::DiagonalAlignment_t::BOTTOM_RIGHT)
          .set_diagonal_band_right_bound(0);
    }
    if (form_.has_lengths) {
      options.set_padding_mask(true).set_seq_len_kv(input(fe::DataType_t::INT32));
      options.set_seq_len_q(input(fe::DataType_t::INT32));
    }
    return options;
  }

  const FusedAttention& form_;
  fe::graph::Graph& graph_;
  int64_t described_ = 0;
};

void load_cudnn() {
  static std::once_flag once;
  std::call_once(once, [] {
    const SharedLibrary library(formatted("libcudnn.so.{}", CUDNN_MAJOR));
    if (!library.is_loaded())
      throw Error(formatted("attention in 16 bits on a GPU needs cuDNN: {}", library.problem()));
    fe::cudnn_dlhandle = library.handle();
  });
}

}  // namespace

class Cudnn : NotCopied {
 public:
  explicit Cudnn(Device& owner) : device(owner) {
    load_cudnn();
    check(fe::detail::create_handle(&handle), "cudnnCreate");
  }
  // The frontend throws only if the library lacks the function.
  ~Cudnn() {  // NOLINT(bugprone-exception-escape)
    if (fe::detail::destroy_handle(handle) != CUDNN_STATUS_SUCCESS) notice("cudnnDestroy failed");
  }

  Device& device;
  cudnnHandle_t handle = nullptr;
  std::map<FusedAttention, std::weak_ptr<LoadedCall>> calls;
  /// The largest that a call holds.
  std::weak_ptr<std::byte> workspace;
  int64_t workspace_bytes = 0;
};

namespace {

class CudnnAttention : public LoadedCall {
 public:
  CudnnAttention(std::shared_ptr<Cudnn> cudnn, const FusedAttention& form)
      : cudnn_(std::move(cudnn)), tensors_(form.tensors.size()) {
    GraphBuilder(form, graph_).build();
    use_stream();
    check(graph_.build(cudnn_->handle, {fe::HeurMode_t::A}), "plan");
    int64_t bytes = 0;
    check(graph_.get_workspace_size(bytes), "size");
    if (form.is_backward && bytes + kAlignment <= form.scratch_bytes) return;
    if (bytes <= cudnn_->workspace_bytes) workspace_ = cudnn_->workspace.lock();
    if (workspace_) return;
    cudnn_->workspace = workspace_ = cudnn_->device.allocate(bytes);
    cudnn_->workspace_bytes = bytes;
  }

  void run(const std::vector<std::byte*>& arguments) const override {
    std::unordered_map<int64_t, void*> pointers;
    for (size_t k = 0; k < tensors_; ++k) pointers.emplace(k + 1, arguments[k]);
    use_stream();
    check(graph_.execute(
              cudnn_->handle, pointers,
              workspace_
                  ? workspace_.get()
                  : arguments.back() + -reinterpret_cast<uintptr_t>(arguments.back()) % kAlignment),
          "run");
  }

  bool shares_scratch() const override { return workspace_ != nullptr; }

 private:
  void use_stream() const {
    check(
        fe::detail::set_stream(cudnn_->handle, static_cast<cudaStream_t>(cudnn_->device.stream())),
        "cudnnSetStream");
  }

  std::shared_ptr<Cudnn> cudnn_;
  size_t tensors_;
  fe::graph::Graph graph_;
  std::shared_ptr<std::byte> workspace_;
};

}  // namespace

std::string cudnn_version() {
  load_cudnn();
  const size_t version = fe::detail::get_backend_version();
  return formatted("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::shared_ptr<Cudnn> make_cudnn(Device& device) {
  device.stream();
  return std::make_shared<Cudnn>(device);
}

std::shared_ptr<LoadedCall> load_on_cudnn(const std::shared_ptr<Cudnn>& cudnn,
                                          const FusedAttention& form) {
  std::shared_ptr<LoadedCall> call = cudnn->calls[form].lock();
  if (!call) cudnn->calls[form] = call = std::make_shared<CudnnAttention>(cudnn, form);
  return call;
}

}  // namespace meshfuse
