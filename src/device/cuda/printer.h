#pragma once

#include <string>

#include "kernel/kernel.h"

namespace meshfuse {

inline constexpr const char* kKernelName = "meshfuse_kernel";

/// Self-contained CUDA source. Its parameters are the buffers, the arguments, and the table if
/// there is one. No name from the user's program appears in it.
std::string print_cuda(const Kernel& kernel);

}  // namespace meshfuse
