#include "device/cuda/compiler.h"

#include <cuda.h>
#include <nvrtc.h>

#include <future>
#include <map>
#include <mutex>

#include "base/check.h"
#include "base/disk_cache.h"
#include "base/environment.h"
#include "base/shared_library.h"
#include "base/text.h"

namespace meshfuse {
namespace {

using Binary = std::shared_ptr<const std::string>;

constexpr int64_t kMostCachedBytes = int64_t{512} << 20;

// clang-format off
#define MF_NVRTC_FUNCTIONS(X)                                                                     \
  X(nvrtcCompileProgram) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcGetCUBIN)            \
  X(nvrtcGetCUBINSize) X(nvrtcGetErrorString) X(nvrtcGetProgramLog) X(nvrtcGetProgramLogSize)     \
  X(nvrtcVersion)
// clang-format on

MF_LAZY_LIBRARY(nvrtc, MF_NVRTC_FUNCTIONS, formatted("libnvrtc.so.{}", CUDA_VERSION / 1000),
                "kernels for a GPU need NVRTC")

void check(nvrtcResult result, const char* call) {
  if (result != NVRTC_SUCCESS)
    throw Error(formatted("{} failed: {}", call, nvrtc().nvrtcGetErrorString(result)));
}

#define MF_NVRTC(name, ...) check(nvrtc().name(__VA_ARGS__), #name)

std::string run_nvrtc(const std::string& source, const std::vector<const char*>& options) {
  nvrtcProgram program = nullptr;
  MF_NVRTC(nvrtcCreateProgram, &program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(
      &program, nvrtc().nvrtcDestroyProgram);
  const nvrtcResult result =
      nvrtc().nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  size_t size = 0;
  if (result != NVRTC_SUCCESS) {
    MF_NVRTC(nvrtcGetProgramLogSize, program, &size);
    std::string log(size, '\0');
    MF_NVRTC(nvrtcGetProgramLog, program, log.data());
    throw Error(formatted("NVRTC cannot compile a kernel with {}: {}\n{}", options[0],
                          nvrtc().nvrtcGetErrorString(result), log.c_str()));
  }
  MF_NVRTC(nvrtcGetCUBINSize, program, &size);
  std::string binary(size, '\0');
  MF_NVRTC(nvrtcGetCUBIN, program, binary.data());
  return binary;
}

Binary load_or_compile(const std::string& source, int architecture) {
  static DiskCache cache(environment::cache_folder(), kMostCachedBytes);
  const std::string target = formatted("--gpu-architecture=sm_{}", architecture);
  // Without contraction, a result does not depend on which ops share a kernel.
  const std::vector<const char*> options = {target.c_str(), "--std=c++17", "--minimal",
                                            "--fmad=false", "--disable-warnings"};
  const std::string key = formatted("NVRTC {} {}\n{}", nvrtc_version(), join(options), source);
  std::optional<std::string> binary = cache.find(key);
  if (!binary) cache.store(key, binary.emplace(run_nvrtc(source, options)));
  return std::make_shared<std::string>(std::move(*binary));
}

}  // namespace

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  MF_NVRTC(nvrtcVersion, &major, &minor);
  return formatted("{}.{}", major, minor);
}

Binary compile_cuda(const std::string& source, int architecture) {
  static std::mutex mutex;
  static std::map<std::pair<int, std::string>, std::shared_future<Binary>> cache;
  std::unique_lock lock(mutex);
  const auto [entry, is_new] = cache.try_emplace({architecture, source});
  if (is_new)
    entry->second =
        std::async(std::launch::deferred, load_or_compile, source, architecture).share();
  const std::shared_future<Binary> binary = entry->second;
  lock.unlock();
  return binary.get();
}

}  // namespace meshfuse
