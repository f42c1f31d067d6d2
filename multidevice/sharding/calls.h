// A rank's calls of libraries.
#pragma once

#include <functional>

#include "sharding/memory.h"

namespace meshfuse {

// These add the calls that write a value to its tensor, and copies of what the library cannot take
// as it lies.
void add_product(ValueId value, LocalMemory& memory);
void add_transform(ValueId value, bool is_only_reader, LocalMemory& memory);
void add_custom_call(ValueId value, LocalMemory& memory);
/// Those of a phase's `products` that are results of one call are all written with the first.
void add_attention(ValueId first, const std::vector<ValueId>& products, const GpuProperties& gpu,
                   LocalMemory& memory);

/// What the library is to be told. A custom call's workspace is added to `buffers`.
LibraryCalls plan_calls(const LocalCall& call, const Graph& graph, int rank,
                        std::vector<LocalBuffer>& buffers);
LibraryCalls plan_custom_call(const LocalCall& local, const Graph& graph, int rank,
                              std::vector<LocalBuffer>& buffers);
LibraryCalls plan_transform(const Graph& graph, ValueId value, const Piece& operand,
                            const Piece& result);

/// Whether the library takes these boxes in few calls.
bool can_transform(const Graph& graph, ValueId value, const Piece& operand, const Piece& result);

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
