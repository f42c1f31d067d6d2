#include <cufftXt.h>

#include "base/check.h"
#include "base/shared_library.h"
#include "device/cuda/data_type.h"
#include "device/cuda/loading.h"

namespace meshfuse {
namespace {

// clang-format off
#define MF_CUFFT_FUNCTIONS(X)                                                                     \
  X(cufftCreate) X(cufftDestroy) X(cufftSetAutoAllocation) X(cufftSetStream) X(cufftSetWorkArea)  \
  X(cufftXtExec) X(cufftXtMakePlanMany) X(cufftGetVersion)
// clang-format on

MF_LAZY_LIBRARY(cufft, MF_CUFFT_FUNCTIONS, formatted("libcufft.so.{}", CUFFT_VER_MAJOR),
                "a Fourier transform on a GPU needs cuFFT")

#define MF_CUFFT(name, ...) check(cufft().name(__VA_ARGS__), #name)

class CufftTransform : public LoadedCall {
 public:
  CufftTransform(Device& device, const Fourier& form) : device_(device), form_(form) {
    // cuFFT takes the device whose context is current.
    device.stream();
    MF_CUFFT(cufftCreate, &plan_);
  }

  ~CufftTransform() override {
    try {
      device_.stream();
      MF_CUFFT(cufftDestroy, plan_);
    } catch (const Error& error) {
      notice(error.what());
    }
  }

  void plan(CufftScratch& scratch) {
    const Fourier::Lines& from = form_.operand;
    const Fourier::Lines& to = form_.result;
    // In one dimension the extents of the storage mean nothing, but without them no stride counts.
    long long length = form_.length;
    size_t bytes = 0;
    MF_CUFFT(cufftSetAutoAllocation, plan_, 0);
    MF_CUFFT(cufftXtMakePlanMany, plan_, 1, &length, &length, from.stride, from.distance,
             library_type(from.type), &length, to.stride, to.distance, library_type(to.type),
             form_.batch, &bytes,
             library_type(size_of(from.type) > size_of(to.type) ? from.type : to.type));
    if (bytes == 0) return;
    scratch_ = scratch.memory.lock();
    if (!scratch_ || scratch.bytes < bytes)
      scratch = {scratch_ = device_.allocate(static_cast<int64_t>(bytes)), bytes};
    MF_CUFFT(cufftSetWorkArea, plan_, scratch_.get());
  }

  void run(const std::vector<std::byte*>& arguments) const override {
    MF_CUFFT(cufftSetStream, plan_, static_cast<cudaStream_t>(device_.stream()));
    MF_CUFFT(cufftXtExec, plan_, arguments[0], arguments[1],
             form_.is_inverse ? CUFFT_INVERSE : CUFFT_FORWARD);
  }

  bool shares_scratch() const override { return scratch_ != nullptr; }

 private:
  void check(cufftResult result, const char* call) const {
    if (result == CUFFT_SUCCESS) return;
    throw Error(formatted("{} failed for {} transform(s) of {} {} elements: {}", call, form_.batch,
                          form_.length, name_of(form_.operand.type),
                          result == CUFFT_ALLOC_FAILED
                              ? "out of memory"
                              : formatted("cufftResult {}", static_cast<int>(result))));
  }

  Device& device_;
  Fourier form_;
  cufftHandle plan_ = 0;
  std::shared_ptr<std::byte> scratch_;
};

}  // namespace

std::string cufft_version() {
  int version = 0;
  if (cufft().cufftGetVersion(&version) != CUFFT_SUCCESS) throw Error("cufftGetVersion failed");
  return formatted("{}.{}.{}", version / 1000, version / 100 % 10, version % 100);
}

std::shared_ptr<LoadedCall> load_on_cufft(Device& device, const Fourier& form,
                                          CufftScratch& scratch) {
  const auto transform = std::make_shared<CufftTransform>(device, form);
  transform->plan(scratch);
  return transform;
}

}  // namespace meshfuse
