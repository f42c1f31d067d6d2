#pragma once

#include <string>

namespace meshfuse {

/// The types and helper functions that `code` needs, as CUDA source.
std::string prelude_for(const std::string& code);

}  // namespace meshfuse
