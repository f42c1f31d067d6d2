#include "device/cuda/compiler.h"

#include <nvrtc.h>

#include <future>
#include <map>
#include <mutex>

#include "base/check.h"
#include "base/disk_cache.h"
#include "base/environment.h"
#include "base/text.h"

namespace meshfuse {
namespace {

using Binary = std::shared_ptr<const std::string>;

constexpr int64_t kMostCachedBytes = int64_t{512} << 20;

void check(nvrtcResult result, const char* call) {
  if (result != NVRTC_SUCCESS)
    throw Error(fmt::format("{} failed: {}", call, nvrtcGetErrorString(result)));
}

std::string run_nvrtc(const std::string& source, const std::vector<const char*>& options) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr),
        "nvrtcCreateProgram");
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const nvrtcResult result =
      nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  size_t size = 0;
  if (result != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size), "nvrtcGetProgramLogSize");
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog");
    throw Error(fmt::format("NVRTC cannot compile a kernel with {}: {}\n{}", options[0],
                            nvrtcGetErrorString(result), log.c_str()));
  }
  check(nvrtcGetCUBINSize(program, &size), "nvrtcGetCUBINSize");
  std::string binary(size, '\0');
  check(nvrtcGetCUBIN(program, binary.data()), "nvrtcGetCUBIN");
  return binary;
}

Binary load_or_compile(const std::string& source, int architecture) {
  static DiskCache cache(environment::cache_folder(), kMostCachedBytes);
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  // Without contraction, a result does not depend on which ops share a kernel.
  const std::vector<const char*> options = {target.c_str(), "--std=c++17", "--minimal",
                                            "--fmad=false", "--disable-warnings"};
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor), "nvrtcVersion");
  const std::string key = fmt::format("NVRTC {}.{} {}\n{}", major, minor, join(options), source);
  std::optional<std::string> binary = cache.find(key);
  if (!binary) cache.store(key, binary.emplace(run_nvrtc(source, options)));
  return std::make_shared<std::string>(std::move(*binary));
}

}  // namespace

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
