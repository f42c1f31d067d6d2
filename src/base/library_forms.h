#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <variant>
#include <vector>

#include "meshfuse/dtype.h"

namespace meshfuse {

/// One call of a library: c = a b + bias for each of a batch, where a is m by k and b is k by n.
/// The rows of c are consecutive in memory, and the bias runs along them. Its arguments are a,
/// b, c and any bias.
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

/// Its arguments are the operands of an Attention node and then the results. Those are the output
/// and maybe the statistics, or else all three gradients and some scratch.
struct FusedAttention {
  struct Tensor {
    std::array<int64_t, 4> sizes = {1, 1, 1, 1}, strides = {1, 1, 1, 1};

    auto operator<=>(const Tensor&) const = default;
  };

  DType type;
  /// `group` counts the query heads of one key head.
  int64_t batch, key_heads, group, queries, keys;
  double scale;
  bool is_causal, is_backward, has_lengths;
  std::vector<Tensor> tensors{};
  int64_t scratch_bytes = 0;

  auto operator<=>(const FusedAttention&) const = default;
};

/// Fourier transforms of a batch of lines, unscaled. Its arguments are the operand and the result.
/// A real one has `length` elements in a line, and the complex one then `length / 2 + 1`. A
/// transform to reals may overwrite its operand.
struct Fourier {
  /// In elements.
  struct Lines {
    DType type;
    int64_t stride, distance;
  };

  int64_t length, batch;
  bool is_inverse;
  Lines operand, result;
};

/// A function of the user's. Its arguments are the operands, the result and any workspace.
struct Callback {
  std::function<void(const std::vector<std::byte*>& arguments, void* stream)> on_gpu, on_host;
};

/// All that a library is told of a call but for its pointers.
using CallForm = std::variant<Gemm, FusedAttention, Fourier, Callback>;

}  // namespace meshfuse
