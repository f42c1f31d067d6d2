#pragma once

#include "access/body.h"
#include "base/gemm.h"

// How a library reads and writes the operands of a matmul where they lie.
namespace meshfuse {

/// Whether an op only picks and rearranges its operand's elements, at steady steps if it can.
bool is_view_op(const Node& node, const Graph& graph);

/// A value as one strided box, if it is stored so or is a view of one that is.
std::optional<Piece> strided_view(const Frame& frame, ValueId value, const Stored& stored);

/// Whether a library can take the last two dimensions as a matrix.
bool holds_matrices(const Piece& piece);

/// Library calls that differ only in their addresses.
struct LocalProduct {
  /// In elements.
  struct Addresses {
    int64_t a, b, c;
  };

  ValueId value;
  Gemm gemm;
  BufferId a, b, c;
  std::vector<Addresses> calls;
  std::optional<std::pair<BufferId, int64_t>> bias{};
};

/// The pieces must hold matrices, and with a bias those of the result must have consecutive rows.
LocalProduct plan_product(const Graph& graph, ValueId value, Piece a, Piece b, const Piece& result,
                          const Piece* bias);

}  // namespace meshfuse
