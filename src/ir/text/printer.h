#pragma once

#include <string>

#include "ir/graph.h"

namespace meshfuse {

/// The text form. The parser reads it back, unless the compiler has added ops of its own.
std::string print(const Graph& graph);

}  // namespace meshfuse
