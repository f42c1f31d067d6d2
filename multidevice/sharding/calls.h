#pragma once

#include <functional>

#include "sharding/memory.h"

namespace meshfuse {

/// Adds the library calls that write a matmul to its tensor, and copies of what they cannot take as
/// it lies.
void add_product(ValueId value, LocalMemory& memory);

/// What the library is to be told. A custom call's workspace is added to `buffers`.
LibraryCalls plan_calls(const LocalCall& call, const Graph& graph, int rank,
                        std::vector<LocalBuffer>& buffers);

/// Has a library write straight to the copy that is its result's only user.
Graph absorb_copies(Graph graph);

// What the calls of all libraries share.

using Suits = std::function<bool(const Piece&)>;

/// Where the library is to read an operand of `node`. A dense copy in `order` must suit.
Piece library_operand(ValueId operand, const Node& node, const Suits& suits, LocalMemory& memory,
                      const std::vector<int>& order = {});
Piece library_result(ValueId value, const Suits& suits, LocalMemory& memory,
                     const std::vector<int>& order = {});
/// Copies it to its tensor, if it is stored elsewhere.
void deliver_library_result(ValueId value, LocalMemory& memory);
/// For a value that is empty or a sum of no terms.
void write_without_library(ValueId value, LocalMemory& memory);

}  // namespace meshfuse
