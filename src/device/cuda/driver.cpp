#include "device/cuda/driver.h"

#include <atomic>

#include "base/check.h"

namespace meshfuse {
namespace {

std::string describe(const CudaDriver& driver, CUresult result, const char* call) {
  const char* text = nullptr;
  if (driver.cuGetErrorString(result, &text) != CUDA_SUCCESS) text = "unknown error";
  return formatted("{} failed: {} ({})", call, text, static_cast<int>(result));
}

}  // namespace

CudaDriver::CudaDriver() {
  SharedLibrary library("libcuda.so.1");
  MF_CUDA_FUNCTIONS(MF_FIND_FUNCTION)
  if (!library.problem().empty()) {
    problem = library.is_loaded() ? "the NVIDIA driver is too old: " + library.problem()
                                  : "no NVIDIA driver is installed";
  } else if (const CUresult result = cuInit(0); result != CUDA_SUCCESS) {
    problem = describe(*this, result, "cuInit");
  } else if (cuDeviceGetCount(&gpus) != CUDA_SUCCESS || gpus == 0) {
    problem = "the NVIDIA driver sees no GPU";
  }
}

const CudaDriver& cuda_driver() {
  static const CudaDriver driver;
  return driver;
}

void check_cuda(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) throw Error(describe(cuda_driver(), result, call));
}

void report_cuda(CUresult result, const char* call) noexcept {
  // After a fault every call fails, and at exit the driver may be gone.
  static std::atomic_flag reported;
  if (result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED || reported.test_and_set())
    return;
  notice(describe(cuda_driver(), result, call));
}

}  // namespace meshfuse
