#include <cblas.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "base/check.h"
#include "base/shared_library.h"
#include "device/host/libraries.h"
#include "scalar/number.h"

namespace meshfuse {
namespace {

#define MF_BLAS_FUNCTIONS(X) \
  X(cblas_sgemm) X(cblas_dgemm) X(cblas_cgemm) X(cblas_zgemm) X(openblas_get_config)

// Loading it starts its threads, which a program with no product has no use for.
MF_LAZY_LIBRARY(blas, MF_BLAS_FUNCTIONS, "libopenblas.so.0", "matmul on the host needs OpenBLAS")

class BlasProduct : public LoadedCall {
 public:
  explicit BlasProduct(const Gemm& gemm) : gemm_(gemm) {
    blas();
    const int64_t largest =
        std::max({gemm.m, gemm.n, gemm.k, gemm.a.pitch, gemm.b.pitch, gemm.c.pitch});
    MF_USER_CHECK(largest <= std::numeric_limits<blasint>::max(),
                  "matmul: a size or stride of {} is too large for OpenBLAS", largest);
  }

  void run(const std::vector<std::byte*>& arguments) const override {
    const int64_t size = size_of(gemm_.type);
    for (int64_t i = 0; i < gemm_.batch; ++i) {
      run_one(arguments[0] + i * gemm_.a.batch_stride * size,
              arguments[1] + i * gemm_.b.batch_stride * size,
              gemm_.has_bias ? arguments[3] : nullptr,
              arguments[2] + i * gemm_.c.batch_stride * size_of(gemm_.result_type));
    }
  }

 private:
  void run_one(const std::byte* a, const std::byte* b, const std::byte* bias, std::byte* c) const {
    Gemm gemm = gemm_;
    if (size_of(gemm.type) >= 4 && bias == nullptr) return multiply(gemm, a, b, c);
    const std::vector<float> wide_a = widened(a, gemm.a, gemm.m, gemm.k);
    const std::vector<float> wide_b = widened(b, gemm.b, gemm.k, gemm.n);
    std::vector<float> sums(gemm.m * gemm.n);
    gemm.c.pitch = gemm.n;
    gemm.type = DType::F32;
    multiply(gemm, wide_a.empty() ? static_cast<const void*>(a) : wide_a.data(),
             wide_b.empty() ? static_cast<const void*>(b) : wide_b.data(), sums.data());
    for (int64_t row = 0; row < gemm.m; ++row) {
      for (int64_t column = 0; column < gemm.n; ++column) {
        write_number(gemm.result_type,
                     double{sums[row * gemm.n + column] +
                            (bias == nullptr ? 0 : read(gemm.result_type, bias, column))},
                     c + (row * gemm_.c.pitch + column) * size_of(gemm.result_type));
      }
    }
  }

  static float read(DType type, const std::byte* elements, int64_t position) {
    return static_cast<float>(
        std::get<double>(read_number(type, elements + position * size_of(type))));
  }

  // Nothing for a matrix that is f32 already. Otherwise `matrix` then describes the copy.
  std::vector<float> widened(const std::byte* elements, Gemm::Matrix& matrix, int64_t rows,
                             int64_t columns) const {
    if (gemm_.type == DType::F32) return {};
    const int64_t inner = matrix.is_transposed ? rows : columns;
    std::vector<float> wide(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i)
      wide[i] = read(gemm_.type, elements, i / inner * matrix.pitch + i % inner);
    matrix.pitch = inner;
    return wide;
  }

  void multiply(const Gemm& gemm, const void* a, const void* b, void* c) const {
    const auto call = [&]<class T, class Factor>(auto function, T* /*elements*/, Factor one,
                                                 Factor zero) {
      const auto form = [](const Gemm::Matrix& matrix) {
        return matrix.is_transposed ? CblasTrans : CblasNoTrans;
      };
      const auto number = [](int64_t value) { return static_cast<blasint>(value); };
      function(CblasRowMajor, form(gemm.a), form(gemm.b), number(gemm.m), number(gemm.n),
               number(gemm.k), one, static_cast<const T*>(a), number(gemm.a.pitch),
               static_cast<const T*>(b), number(gemm.b.pitch), zero, static_cast<T*>(c),
               number(gemm.c.pitch));
    };
    const std::complex<float> single[] = {1, 0};
    const std::complex<double> twice[] = {1, 0};
    switch (gemm.type) {
      case DType::F32: return call(blas().cblas_sgemm, static_cast<float*>(c), 1.0F, 0.0F);
      case DType::F64: return call(blas().cblas_dgemm, static_cast<double*>(c), 1.0, 0.0);
      case DType::C64: return call(blas().cblas_cgemm, c, &single[0], &single[1]);
      default: return call(blas().cblas_zgemm, c, &twice[0], &twice[1]);
    }
  }

  Gemm gemm_;
};

}  // namespace

std::string blas_version() {
  const std::string name_and_version = blas().openblas_get_config();
  return name_and_version.substr(name_and_version.find(' ') + 1);
}

std::shared_ptr<LoadedCall> load_on_blas(const Gemm& gemm) {
  return std::make_shared<BlasProduct>(gemm);
}

}  // namespace meshfuse
