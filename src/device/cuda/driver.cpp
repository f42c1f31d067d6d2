#include "device/cuda/driver.h"

#include <dlfcn.h>

#include <atomic>

#include "base/check.h"

namespace meshfuse {
namespace {

std::string describe(const CudaDriver& driver, CUresult result, const char* call) {
  const char* text = nullptr;
  if (driver.cuGetErrorString(result, &text) != CUDA_SUCCESS) text = "unknown error";
  return fmt::format("{} failed: {} ({})", call, text, static_cast<int>(result));
}

CudaDriver load_driver() {
  CudaDriver driver;
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) {
    driver.problem = "no NVIDIA driver is installed";
    return driver;
  }
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr)
      driver.problem = fmt::format("the NVIDIA driver is too old: it lacks {}", name);
  };
#define MF_QUOTE(name) #name
#define MF_FIND(name) find(driver.name, MF_QUOTE(name));
  MF_CUDA_FUNCTIONS(MF_FIND)
#undef MF_FIND
#undef MF_QUOTE
  if (!driver.problem.empty()) return driver;
  if (const CUresult result = driver.cuInit(0); result != CUDA_SUCCESS) {
    driver.problem = describe(driver, result, "cuInit");
  } else if (driver.cuDeviceGetCount(&driver.gpus) != CUDA_SUCCESS || driver.gpus == 0) {
    driver.problem = "the NVIDIA driver sees no GPU";
  }
  return driver;
}

}  // namespace

const CudaDriver& cuda_driver() {
  static const CudaDriver driver = load_driver();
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
