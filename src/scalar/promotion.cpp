#include "scalar/promotion.h"

#include <optional>

#include "base/check.h"

namespace meshfuse {
namespace {

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (category_of(a) < category_of(b)) std::swap(a, b);
  if (a == DType::C64 && b == DType::F64) return DType::C128;
  if (category_of(a) != category_of(b)) return a;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  // Two formats of one size, neither of which holds the other.
  return category_of(a) == Category::Integer ? DType::I16 : DType::F32;
}

DType promote_across_standings(DType higher, DType lower) {
  if (category_of(lower) <= category_of(higher)) return higher;
  if (category_of(higher) == Category::Real) return higher == DType::F64 ? DType::C128 : DType::C64;
  return lower;
}

}  // namespace

DType common_type(const std::vector<PromotedOperand>& operands) {
  std::optional<DType> by_standing[3];
  for (const PromotedOperand& operand : operands) {
    const bool literal = operand.standing == PromotedOperand::Standing::Literal;
    DType type = operand.type;
    if (literal && category_of(type) == Category::Integer) type = DType::I64;
    if (literal && category_of(type) == Category::Real) type = DType::F32;
    if (literal && category_of(type) == Category::Complex) type = DType::C64;
    std::optional<DType>& slot = by_standing[static_cast<int>(operand.standing)];
    slot = slot ? promote(*slot, type) : type;
  }
  std::optional<DType> result;
  for (const std::optional<DType>& type : by_standing) {
    if (type) result = result ? promote_across_standings(*type, *result) : *type;
  }
  MF_ASSERT(result.has_value());
  return *result;
}

DType arithmetic_type(DType type) {
  if (size_of(type) >= 4) return type;
  return is_floating(type) ? DType::F32 : DType::I32;
}

}  // namespace meshfuse
