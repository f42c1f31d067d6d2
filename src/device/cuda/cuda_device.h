#pragma once

#include "device/device.h"

namespace meshfuse {

struct VisibleGpus {
  int count = 0;
  /// Why there are none.
  std::string problem;
};

#if MESHFUSE_HAS_CUDA
VisibleGpus visible_gpus();
std::shared_ptr<Device> make_cuda_device(int ordinal);
#else
inline VisibleGpus visible_gpus() { return {0, "meshfuse was built without CUDA"}; }
inline std::shared_ptr<Device> make_cuda_device(int /*ordinal*/) { return nullptr; }
#endif

}  // namespace meshfuse
