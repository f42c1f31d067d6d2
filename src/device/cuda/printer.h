#pragma once

#include <string>

#include "kernel/kernel.h"

namespace meshfuse {

inline constexpr const char* kKernelName = "meshfuse_kernel";

/// Self-contained CUDA source. Its parameters are the buffers, the arguments, then the table and
/// the place for a bad id if it uses them. No name from the user's program appears in it.
std::string print_cuda(const Kernel& kernel);

}  // namespace meshfuse
