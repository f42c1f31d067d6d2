#pragma once

#include "device/cuda/context.h"
#include "device/device.h"

// Kernels, launched one by one or as a CUDA graph.

namespace meshfuse {

std::shared_ptr<LoadedKernel> load_on_gpu(std::shared_ptr<Context> context, const Kernel& kernel,
                                          const std::string& binary);

std::unique_ptr<Recording> take_down_as_graph(std::shared_ptr<Context> context,
                                              const std::function<void()>& work);

}  // namespace meshfuse
