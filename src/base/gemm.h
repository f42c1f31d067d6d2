#pragma once

#include <cstdint>

#include "meshfuse/dtype.h"

namespace meshfuse {

/// One call of a library: c = a b + bias for each of a batch, where a is m by k and b is k by n.
/// The rows of c are consecutive in memory, and the bias runs along them.
struct Gemm {
  /// In elements.
  struct Matrix {
    /// Whether its columns are consecutive, and not its rows.
    bool is_transposed = false;
    /// From each row or column to the next.
    int64_t pitch = 1;
    int64_t batch_stride = 0;
  };

  /// Of a and b, and of c and the bias, which may be wider.
  DType type, result_type;
  int64_t m, n, k, batch = 1;
  Matrix a{}, b{}, c{};
  bool has_bias = false;
  /// Bytes that divide the address of every matrix.
  int alignment = 1;
};

}  // namespace meshfuse
