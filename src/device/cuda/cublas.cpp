#include <cublasLt.h>

#include "base/check.h"
#include "base/shared_library.h"
#include "device/cuda/data_type.h"
#include "device/cuda/loading.h"

namespace meshfuse {
namespace {

// What NVIDIA recommends for Hopper.
constexpr size_t kWorkspaceBytes = size_t{32} << 20;
// A product that needs so little has its own, and can run beside others.
constexpr size_t kMostOwnBytes = size_t{1} << 20;

// clang-format off
#define MF_CUBLAS_FUNCTIONS(X)                                                                    \
  X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusString) X(cublasLtMatmul)               \
  X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmulDescInit_internal)                            \
  X(cublasLtMatmulDescSetAttribute) X(cublasLtMatmulPreferenceInit_internal)                      \
  X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatrixLayoutInit_internal)                    \
  X(cublasLtMatrixLayoutSetAttribute) X(cublasLtGetVersion)
// clang-format on

MF_LAZY_LIBRARY(library, MF_CUBLAS_FUNCTIONS, formatted("libcublasLt.so.{}", CUBLAS_VER_MAJOR),
                "matmul on a GPU needs cuBLASLt")

void check(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(formatted("{} failed: {}", call, library().cublasLtGetStatusString(status)));
}

#define MF_CUBLAS(name, ...) check(library().name(__VA_ARGS__), #name)

}  // namespace

class Cublas : NotCopied {
 public:
  explicit Cublas(Device& owner) : device(owner) { MF_CUBLAS(cublasLtCreate, &handle); }
  ~Cublas() {  // NOLINT(bugprone-exception-escape): the library is loaded by now.
    if (library().cublasLtDestroy(handle) != CUBLAS_STATUS_SUCCESS)
      notice("cublasLtDestroy failed");
  }

  Device& device;
  /// Allocated when a product first needs it.
  std::shared_ptr<std::byte> workspace;
  cublasLtHandle_t handle = nullptr;
};

namespace {

// cuBLASLt takes columns as consecutive, so it is asked for the transposed result: b' times a'.
class CublasProduct : public LoadedCall {
 public:
  CublasProduct(std::shared_ptr<Cublas> cublas, const Gemm& gemm)
      : cublas_(std::move(cublas)),
        is_double_(gemm.type == DType::F64 || gemm.type == DType::C128) {
    const DType factor = size_of(gemm.type) < 4 ? DType::F32 : gemm.type;
    MF_CUBLAS(cublasLtMatmulDescInit_internal, &operation_, sizeof operation_,
              is_double_ ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, library_type(factor));
    set(CUBLASLT_MATMUL_DESC_TRANSA, gemm.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, gemm.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (gemm.has_bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      // The choice of an algorithm looks at its alignment.
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, cublas_->device.allocate(1).get());
    }
    describe(a_, gemm.a, gemm.type, gemm.m, gemm.k, gemm.batch);
    describe(b_, gemm.b, gemm.type, gemm.k, gemm.n, gemm.batch);
    describe(c_, gemm.c, gemm.result_type, gemm.m, gemm.n, gemm.batch);
    choose_algorithm(gemm);
  }

  void run(const std::vector<std::byte*>& arguments) const override {
    // Each serves as a real or a complex factor.
    static constexpr float kSingle[] = {1, 0, 0};
    static constexpr double kDouble[] = {1, 0, 0};
    if (arguments.size() > 3) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, arguments[3]);
    const auto factor = [&](int first) {
      return is_double_ ? static_cast<const void*>(&kDouble[first]) : &kSingle[first];
    };
    auto* const stream = static_cast<cudaStream_t>(cublas_->device.stream());
    MF_CUBLAS(cublasLtMatmul, cublas_->handle, &operation_, factor(0), arguments[1], &b_,
              arguments[0], &a_, factor(1), arguments[2], &c_, arguments[2], &c_, &algorithm_,
              workspace_.get(), workspace_bytes_, stream);
  }

  bool shares_scratch() const override { return workspace_ == cublas_->workspace; }

 private:
  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) const {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): one attribute is a pointer.
    MF_CUBLAS(cublasLtMatmulDescSetAttribute, &operation_, attribute, &value, sizeof value);
  }

  static void describe(cublasLtMatrixLayoutOpaque_t& layout, const Gemm::Matrix& matrix, DType type,
                       int64_t rows, int64_t columns, int64_t batch) {
    MF_CUBLAS(cublasLtMatrixLayoutInit_internal, &layout, sizeof layout, library_type(type),
              matrix.is_transposed ? rows : columns, matrix.is_transposed ? columns : rows,
              matrix.pitch);
    const auto count = static_cast<int32_t>(batch);
    MF_CUBLAS(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
              sizeof count);
    MF_CUBLAS(cublasLtMatrixLayoutSetAttribute, &layout,
              CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &matrix.batch_stride,
              sizeof matrix.batch_stride);
  }

  void choose_algorithm(const Gemm& gemm) {
    cublasLtMatmulPreferenceOpaque_t preference = {};
    MF_CUBLAS(cublasLtMatmulPreferenceInit_internal, &preference, sizeof preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      MF_CUBLAS(cublasLtMatmulPreferenceSetAttribute, &preference, attribute, &value, sizeof value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
    // Where it cuts the sum, the parts are added in a fixed order and before any rounding.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto attribute :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      prefer(attribute, static_cast<uint32_t>(gemm.alignment));
    cublasLtMatmulHeuristicResult_t best = {};
    int found = 0;
    cublas_->device.stream();
    MF_CUBLAS(cublasLtMatmulAlgoGetHeuristic, cublas_->handle, &operation_, &b_, &a_, &c_, &c_,
              &preference, 1, &best, &found);
    if (found == 0) {
      throw Error(formatted("cuBLASLt has no algorithm for {} {}x{} by {}x{}", name_of(gemm.type),
                            gemm.m, gemm.k, gemm.k, gemm.n));
    }
    algorithm_ = best.algo;
    workspace_bytes_ = best.workspaceSize;
    if (workspace_bytes_ > kMostOwnBytes && !cublas_->workspace)
      cublas_->workspace = cublas_->device.allocate(kWorkspaceBytes);
    workspace_ = workspace_bytes_ > kMostOwnBytes
                     ? cublas_->workspace
                     : cublas_->device.allocate(static_cast<int64_t>(workspace_bytes_));
  }

  std::shared_ptr<Cublas> cublas_;
  bool is_double_;
  // The library's calls take these as if they changed them.
  mutable cublasLtMatmulDescOpaque_t operation_ = {};
  mutable cublasLtMatrixLayoutOpaque_t a_ = {}, b_ = {}, c_ = {};
  cublasLtMatmulAlgo_t algorithm_ = {};
  std::shared_ptr<std::byte> workspace_;
  size_t workspace_bytes_ = 0;
};

}  // namespace

std::string cublas_version() {
  const size_t version = library().cublasLtGetVersion();
  return formatted("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::shared_ptr<LoadedCall> load_on_cublas(Device& device, const Gemm& gemm,
                                           std::shared_ptr<Cublas>& cublas) {
  if (!cublas) cublas = std::make_shared<Cublas>(device);
  return std::make_shared<CublasProduct>(cublas, gemm);
}

}  // namespace meshfuse
