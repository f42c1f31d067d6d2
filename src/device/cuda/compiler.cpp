#include "device/cuda/compiler.h"

#include <nvrtc.h>

#include <future>
#include <map>
#include <mutex>

#include "base/check.h"

namespace meshfuse {
namespace {

using Binary = std::shared_ptr<const std::string>;

void check(nvrtcResult result, const char* call) {
  if (result != NVRTC_SUCCESS)
    throw Error(fmt::format("{} failed: {}", call, nvrtcGetErrorString(result)));
}

Binary run_nvrtc(const std::string& source, int architecture) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr),
        "nvrtcCreateProgram");
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  // Without contraction, a result does not depend on which ops share a kernel.
  const char* const options[] = {target.c_str(), "--std=c++17", "--minimal", "--fmad=false",
                                 "--disable-warnings"};
  const nvrtcResult result = nvrtcCompileProgram(program, std::size(options), options);
  size_t size = 0;
  if (result != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size), "nvrtcGetProgramLogSize");
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog");
    throw Error(fmt::format("NVRTC cannot compile a kernel for sm_{}: {}\n{}", architecture,
                            nvrtcGetErrorString(result), log.c_str()));
  }
  check(nvrtcGetCUBINSize(program, &size), "nvrtcGetCUBINSize");
  auto binary = std::make_shared<std::string>(size, '\0');
  check(nvrtcGetCUBIN(program, binary->data()), "nvrtcGetCUBIN");
  return binary;
}

}  // namespace

Binary compile_cuda(const std::string& source, int architecture) {
  static std::mutex mutex;
  static std::map<std::pair<int, std::string>, std::shared_future<Binary>> cache;
  std::unique_lock lock(mutex);
  const auto [entry, is_new] = cache.try_emplace({architecture, source});
  if (is_new)
    entry->second = std::async(std::launch::deferred, run_nvrtc, source, architecture).share();
  const std::shared_future<Binary> binary = entry->second;
  lock.unlock();
  return binary.get();
}

}  // namespace meshfuse
