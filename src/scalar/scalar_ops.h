#pragma once

#include <span>
#include <string_view>

#include "scalar/number.h"

namespace meshfuse {

/// How an op's types follow from the common type of its operands.
enum class TypeRule {
  Same,
  /// Integers become f32.
  Floating,
  /// The result is bool.
  Comparison,
  /// The operands and the result are bool.
  Logical,
  /// A complex operand gives a real result.
  RealPart,
  /// Real operands give a complex result.
  MakeComplex,
  /// The op itself gives an i32.
  Ordinal,
};

/// How an op commutes with sums of its operands.
enum class Linearity {
  None,
  /// In all of them together.
  InAll,
  /// In any one, for a fixed other.
  InEach,
  InFirst,
};

/// An op on one category of number. In `cuda`, $0 and $1 are the operands, $T is their type and
/// $U its unsigned twin. An op with one operand ignores the second.
template <class T>
struct ScalarForm {
  T (*evaluate)(T, T) = nullptr;
  std::string_view cuda{};
};

/// An elementwise op. Its operands are converted to the common type and then widened to the
/// arithmetic type; the op maps that type to itself, and its result is rounded to the result type.
struct ScalarOp {
  std::string_view name;
  int arity;
  TypeRule rule;
  ScalarForm<int64_t> integer;
  ScalarForm<double> real;
  ScalarForm<Complex> complex;
  /// Each operand's term of the adjoint `g`, in the text form, with `y` for the result.
  std::string_view gradient{};
  Linearity linearity = Linearity::None;

  /// Empty if the op is not defined on `type`.
  std::string_view cuda(DType type) const;
  /// The operands must be of one category.
  Number evaluate(const Number& a, const Number& b) const;
};

struct ScalarTypes {
  DType common, result;
};

/// Throws if the op is not defined on `common`.
ScalarTypes types_of(const ScalarOp& op, DType common);

std::span<const ScalarOp> scalar_ops();
const ScalarOp& find_scalar_op(std::string_view name);

}  // namespace meshfuse
