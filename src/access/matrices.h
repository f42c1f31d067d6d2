#pragma once

#include "access/body.h"
#include "access/library_calls.h"

// How a library reads and writes the operands of a matmul where they lie.
namespace meshfuse {

/// Whether an op only picks and rearranges its operand's elements, at steady steps if it can.
bool is_view_op(const Node& node, const Graph& graph);

/// A value as one strided box, if it is stored so or is a view of one that is.
std::optional<Piece> strided_view(const Frame& frame, ValueId value, const Stored& stored);

/// Whether a library can take the last two dimensions as a matrix.
bool holds_matrices(const Piece& piece);

/// The pieces must hold matrices, and with a bias those of the result must have consecutive rows.
LibraryCalls plan_product(const Graph& graph, ValueId value, Piece a, Piece b, const Piece& result,
                          const Piece* bias);

}  // namespace meshfuse
