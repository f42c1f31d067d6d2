#pragma once

#include <memory>
#include <string>

namespace meshfuse {

/// Machine code from NVRTC for an architecture such as 90. Needs no GPU. The ranks of a process
/// share results, and one that asks while another compiles waits for it. Results are kept on disk.
std::shared_ptr<const std::string> compile_cuda(const std::string& source, int architecture);

/// Throws if it cannot be loaded.
std::string nvrtc_version();

}  // namespace meshfuse
