#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "meshfuse/fusion.h"

// Shapes broadcast as in NumPy and types promote as in PyTorch. Negative dimensions count from
// the end. Each op checks its arguments at the call, as far as sizes are known.
namespace meshfuse {

Value transpose(const Value& a, int i, int j);
Value permute(const Value& a, const std::vector<int>& dims);
/// One size may be -1: whatever is left.
Value reshape(const Value& a, const std::vector<Size>& shape);
Value broadcast_to(const Value& a, const std::vector<Size>& shape);

/// Clamped, as Python's slices are.
Value slice(const Value& a, int dim, const Size& start, const Size& stop, const Size& step = 1);
/// A negative amount removes elements.
Value pad(const Value& a, int dim, const Size& before, const Size& after, const Operand& value = 0);
Value cat(const std::vector<Value>& tensors, int dim);
Value flip(const Value& a, int dim);
Value roll(const Value& a, int dim, const Size& shift);

/// As numpy.take. Negative ids count from the end; any other id out of range fails the run.
Value index_select(const Value& a, int dim, const Value& ids);
/// As numpy.take_along_axis, with the same rule for ids.
Value gather(const Value& a, int dim, const Value& ids);
/// `a` with each slice of `b` added where index_select would read it. Ids may repeat.
Value index_add(const Value& a, int dim, const Value& ids, const Operand& b);
/// The same into `count` slices of zeros, for the slices of `a`.
Value segment_sum(const Value& a, int dim, const Value& ids, const Size& count);
/// `a` after `a[ids[0], ids[1], ..] = b` in NumPy. Where ids repeat, the last counts.
Value index_put(const Value& a, const std::vector<Value>& ids, const Operand& b);
/// `a` with `b` in place of its elements along `dim` from `start` on, which may be a scalar or a
/// 0-d tensor. A start at which `b` does not fit is an error, as an id out of range is.
Value update_slice(const Value& a, const Value& b, int dim, const Operand& start);

Value full(const Fusion& fusion, const std::vector<Size>& shape, const Operand& value, DType type);
/// Each element's global index along `dim`.
Value iota(const Fusion& fusion, const std::vector<Size>& shape, int dim, DType type);
/// Random values depend only on the seed and the row-major global position. These are i32 words.
Value random_bits(const Fusion& fusion, const std::vector<Size>& shape, const Operand& seed);
/// In [0, 1).
Value uniform(const Fusion& fusion, const std::vector<Size>& shape, const Operand& seed,
              DType type);
Value normal(const Fusion& fusion, const std::vector<Size>& shape, const Operand& seed, DType type);

// Reductions work in f32 at least, across ranks too. Integers add and multiply as i64. A NaN in a
// row is its max and its min.
Value sum(const Value& a, const std::vector<int>& dims, bool keepdim = false);
Value mean(const Value& a, const std::vector<int>& dims, bool keepdim = false);
Value prod(const Value& a, const std::vector<int>& dims, bool keepdim = false);
Value max(const Value& a, const std::vector<int>& dims, bool keepdim = false);
Value min(const Value& a, const std::vector<int>& dims, bool keepdim = false);
/// Divides by the count less `correction`.
Value var(const Value& a, const std::vector<int>& dims, bool keepdim = false,
          const Size& correction = 0);
/// The global index of the first of equals, as i64.
Value argmax(const Value& a, int dim);
Value argmin(const Value& a, int dim);

/// The `k` largest elements, the largest first. NaN is the largest, and of equals the first counts.
Value topk(const Value& a, int dim, const Size& k);
/// Their global indices, as i64.
Value argtopk(const Value& a, int dim, const Size& k);
/// Each element plus those before it, or with `reverse` those after it.
Value cumsum(const Value& a, int dim, bool reverse = false);

// Fourier transforms along one dimension, as NumPy's. They work in f64 if `a` does, and else in
// f32.
Value fft(const Value& a, int dim);
Value ifft(const Value& a, int dim);
/// Gives the first `n / 2 + 1` of a real tensor's `n` coefficients.
Value rfft(const Value& a, int dim);
Value irfft(const Value& a, int dim, const Size& n);

/// `a`, with its halo cells along `dims` filled wherever it is an output or a custom call's
/// operand. `periodic` has a flag for each of `dims`, and by default none is.
Value update_halo(const Value& a, const std::vector<int>& dims,
                  const std::vector<bool>& periodic = {});

struct AttentionOptions {
  /// Whether query i of T sees only keys 0 to i + length - T.
  bool causal = false;
  /// By default, one over the square root of the width of q.
  std::optional<Operand> scale{};
  /// Each row's count of keys, read on the device.
  std::optional<Operand> lengths{};
};

/// The operands are [batch, heads, tokens, width]. Query head h reads key head h / (Hq / Hk). A
/// query that sees no key gives zeros. Keys and values that it does not see must be finite too.
Value attention(const Value& q, const Value& k, const Value& v,
                const AttentionOptions& options = {});

/// The gradient of a real number. Calls with one loss share their work.
Value grad(const Value& loss, const Value& a);

/// As numpy.matmul. Sums are in f32 at least, and f32 does not use tf32.
Value matmul(const Value& a, const Value& b);
/// `x` times `w` transposed, where `w` is [out, in] and `bias` is [out].
Value linear(const Value& x, const Value& w);
Value linear(const Value& x, const Value& w, const Value& bias);

Value softmax(const Value& a, int dim);
Value log_softmax(const Value& a, int dim);
/// The norms work along the last dimension, and give the type of `a`.
Value rms_norm(const Value& a, const Operand& w, const Operand& eps);
Value layer_norm(const Value& a, const Operand& w, const Operand& b, const Operand& eps);
/// Zeroes each element with probability `p`, and divides the rest by `1 - p`.
Value dropout(const Value& a, const Operand& p, const Operand& seed);
/// A loss for each row of `logits` along the last dimension. Ids are as in index_select.
Value cross_entropy(const Value& logits, const Value& ids);

Value gelu(const Value& a, bool approximate = false);
Value silu(const Value& a);

Value copy(const Value& a);
Value cast(const Value& a, DType type);
Value where(const Operand& condition, const Operand& a, const Operand& b);

/// The elementwise op with this name. At least one operand must be a value.
Value elementwise(std::string_view name, const std::vector<Operand>& operands);

inline Value neg(const Value& a) { return elementwise("neg", {a}); }
inline Value abs(const Value& a) { return elementwise("abs", {a}); }
inline Value exp(const Value& a) { return elementwise("exp", {a}); }
inline Value log(const Value& a) { return elementwise("log", {a}); }
inline Value sqrt(const Value& a) { return elementwise("sqrt", {a}); }
inline Value rsqrt(const Value& a) { return elementwise("rsqrt", {a}); }
inline Value sin(const Value& a) { return elementwise("sin", {a}); }
inline Value cos(const Value& a) { return elementwise("cos", {a}); }
inline Value tanh(const Value& a) { return elementwise("tanh", {a}); }
inline Value erf(const Value& a) { return elementwise("erf", {a}); }
inline Value sigmoid(const Value& a) { return elementwise("sigmoid", {a}); }
inline Value bitwise_not(const Value& a) { return elementwise("bitwise_not", {a}); }
inline Value logical_not(const Value& a) { return elementwise("logical_not", {a}); }
inline Value real(const Value& a) { return elementwise("real", {a}); }
inline Value imag(const Value& a) { return elementwise("imag", {a}); }
inline Value conj(const Value& a) { return elementwise("conj", {a}); }

inline Value add(const Operand& a, const Operand& b) { return elementwise("add", {a, b}); }
inline Value sub(const Operand& a, const Operand& b) { return elementwise("sub", {a, b}); }
inline Value mul(const Operand& a, const Operand& b) { return elementwise("mul", {a, b}); }
inline Value div(const Operand& a, const Operand& b) { return elementwise("div", {a, b}); }
inline Value pow(const Operand& a, const Operand& b) { return elementwise("pow", {a, b}); }
inline Value floordiv(const Operand& a, const Operand& b) {
  return elementwise("floordiv", {a, b});
}
inline Value mod(const Operand& a, const Operand& b) { return elementwise("mod", {a, b}); }
inline Value maximum(const Operand& a, const Operand& b) { return elementwise("maximum", {a, b}); }
inline Value minimum(const Operand& a, const Operand& b) { return elementwise("minimum", {a, b}); }
inline Value lt(const Operand& a, const Operand& b) { return elementwise("lt", {a, b}); }
inline Value le(const Operand& a, const Operand& b) { return elementwise("le", {a, b}); }
inline Value gt(const Operand& a, const Operand& b) { return elementwise("gt", {a, b}); }
inline Value ge(const Operand& a, const Operand& b) { return elementwise("ge", {a, b}); }
inline Value eq(const Operand& a, const Operand& b) { return elementwise("eq", {a, b}); }
inline Value ne(const Operand& a, const Operand& b) { return elementwise("ne", {a, b}); }
inline Value bitwise_and(const Operand& a, const Operand& b) {
  return elementwise("bitwise_and", {a, b});
}
inline Value bitwise_or(const Operand& a, const Operand& b) {
  return elementwise("bitwise_or", {a, b});
}
inline Value bitwise_xor(const Operand& a, const Operand& b) {
  return elementwise("bitwise_xor", {a, b});
}
inline Value left_shift(const Operand& a, const Operand& b) {
  return elementwise("left_shift", {a, b});
}
inline Value right_shift(const Operand& a, const Operand& b) {
  return elementwise("right_shift", {a, b});
}
inline Value logical_and(const Operand& a, const Operand& b) {
  return elementwise("logical_and", {a, b});
}
inline Value logical_or(const Operand& a, const Operand& b) {
  return elementwise("logical_or", {a, b});
}
inline Value logical_xor(const Operand& a, const Operand& b) {
  return elementwise("logical_xor", {a, b});
}
inline Value complex(const Operand& a, const Operand& b) { return elementwise("complex", {a, b}); }

inline Value operator-(const Value& a) { return neg(a); }
inline Value operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return div(a, b); }

}  // namespace meshfuse
