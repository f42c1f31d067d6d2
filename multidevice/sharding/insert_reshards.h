#pragma once

#include "ir/graph.h"

namespace meshfuse {

/// Puts a reshard wherever an op needs an operand in other shares than it has. A value moves to
/// one layout once, however many ops need it there.
Graph insert_reshards(const Graph& graph);

/// Checks that every op but a reshard finds its operands where it needs them.
void verify_operands_are_local(const Graph& graph);

}  // namespace meshfuse
