#pragma once

#include "index/expr.h"

// The rules for floor division, remainders and the comparisons that guard accesses.
namespace meshfuse {

Expr operator/(Expr a, Expr divisor);
Expr operator%(Expr a, Expr divisor);
inline Expr operator/(Expr a, Int divisor) { return a / a.pool().constant(divisor); }
inline Expr operator%(Expr a, Int divisor) { return a % a.pool().constant(divisor); }
inline Expr floor_div(Expr a, Int divisor) { return a / divisor; }
inline Expr ceil_div(Expr a, Expr divisor) { return (a + divisor - 1) / divisor; }

/// `a % modulus`, simplified further at the price of no longer cancelling against `a / modulus`.
Expr residue(Expr a, int64_t modulus);

/// The simplest expression that is non-negative exactly when `a` is. Conditions are held in this
/// form: 0 if it always holds, -1 if it never does.
Expr non_negative(Expr a);

/// Conditions that all hold.
using Conditions = std::vector<Expr>;

/// Adds `a >= 0`, keeping only the tighter of two bounds on one sum. False if nothing can then
/// hold.
bool require(Conditions& conditions, Expr a);

}  // namespace meshfuse
