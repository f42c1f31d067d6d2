#pragma once

#include "device/device.h"
#include "meshfuse/installation.h"

namespace meshfuse {

struct VisibleGpus {
  int count = 0;
  /// Why there are none.
  std::string problem;
};

#if MESHFUSE_HAS_CUDA
VisibleGpus visible_gpus();
std::shared_ptr<Device> make_cuda_device(int ordinal);
/// The latest CUDA that the driver can run. Throws if there is no GPU.
std::string driver_version();
std::vector<Gpu> describe_gpus();
#else
inline std::vector<Gpu> describe_gpus() { return {}; }
inline VisibleGpus visible_gpus() { return {0, "meshfuse was built without CUDA"}; }
inline std::shared_ptr<Device> make_cuda_device(int /*ordinal*/) { return nullptr; }
#endif

}  // namespace meshfuse
