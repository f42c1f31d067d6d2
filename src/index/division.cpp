#include "index/division.h"

#include <algorithm>
#include <optional>

namespace meshfuse {
namespace {

constexpr int64_t kLargestDividend = int64_t{1} << 44;

// A number as `high * base + low`.
struct Digits {
  Int base;
  Expr high, low;
};

// `high` takes the terms that `base` divides, and as much of the constant as it can.
Digits split_by(Expr a, Int base) {
  std::vector<Term> high;
  std::vector<Term> low;
  for (const Term& term : a.terms()) {
    if (term.coefficient.value % base.value == 0) {
      high.push_back({term.atom, floor_div(term.coefficient, base)});
    } else {
      low.push_back(term);
    }
  }
  return {base, a.pool().sum(std::move(high), floor_div(a.constant(), base)),
          a.pool().sum(std::move(low), floor_mod(a.constant(), base))};
}

// The same split with 0 <= low < base, if ranges prove one.
std::optional<Digits> proper_digits(Expr a, Int base) {
  const Digits digits = split_by(a, base);
  const int64_t carry = floor_div(digits.low.range().low, base.value);
  if (carry != floor_div(digits.low.range().high, base.value)) return std::nullopt;
  return Digits{base, digits.high + carry, digits.low - base * carry};
}

// Proper digits of `a` in some base above 1 that divides `multiple`. Every base divides zero.
std::optional<Digits> digits_dividing(Expr a, Int multiple) {
  std::vector<Term> terms = a.terms();
  std::ranges::stable_sort(terms, {}, [](const Term& x) { return -std::abs(x.coefficient.value); });
  std::optional<Digits> best;
  Int base(multiple.value, /*is_run_time=*/true);
  bool literal = multiple.value != 0 && !multiple.run_time;
  for (const Term& term : terms) {
    const int64_t common = std::gcd(base.value, term.coefficient.value);
    if (common == 1) break;
    literal = literal || !term.coefficient.run_time;
    base = Int(common, !literal);
    if (auto digits = proper_digits(a, base)) best = digits;
  }
  return best;
}

Expr exact_quotient(Expr a, Int divisor) { return split_by(a, divisor).high; }

Int known_factor(Expr divisor) {
  return divisor.is_constant() ? divisor.constant() : Int(divisor.known_divisor());
}

struct Division {
  Expr quotient, remainder;
  // The atom that was made for the quotient, if any.
  const Atom* atom = nullptr;
};

Division divide(Expr a, Expr divisor);

// The quotient of a dividend that the rules cannot reduce. `(x / c + y) / d` is `(x + y * c) / (c *
// d)`, so a number's top digit is spelled alike however its lower ones were taken off.
Division irreducible_quotient(Expr a, Expr divisor) {
  for (const Term& term : a.terms()) {
    const Atom& atom = *term.atom;
    if (term.coefficient.value != 1 || atom.kind != Atom::Kind::Quotient ||
        !atom.right.is_constant() || !divisor.is_constant())
      continue;
    // Beside its own remainder it is no top digit, and the numbers would only grow.
    const auto is_its_remainder = [&](const Term& other) { return other.atom->quotient == &atom; };
    const int64_t largest = std::max({-a.range().low, a.range().high, divisor.range().high});
    if (std::ranges::none_of(a.terms(), is_its_remainder) &&
        largest < kLargestDividend / atom.right.range().high) {
      return divide(atom.left + (a - a.pool().of(&atom)) * atom.right, divisor * atom.right);
    }
  }
  const Range of = a.range();
  const Range by = divisor.range();
  const Expr quotient =
      a.pool().atom(Atom::Kind::Quotient, a, divisor,
                    {std::min(floor_div(of.low, by.low), floor_div(of.low, by.high)),
                     std::max(floor_div(of.high, by.low), floor_div(of.high, by.high))});
  return {quotient, {}, quotient.as_atom()};
}

// One function makes both halves, so that they are spelled alike and cancel when joined again.
Division divide(Expr a, Expr divisor) {
  ExprPool& pool = a.pool();
  const Range by = divisor.range();
  MF_ASSERT(by.low > 0);
  if (divisor.is(1)) return {a, pool.constant(0)};
  if (a.range().low >= 0 && a.range().high < by.low) return {pool.constant(0), a};
  Expr whole = pool.constant(0);
  if (divisor.is_constant()) {
    if (auto digits = proper_digits(a, divisor.constant())) return {digits->high, digits->low};
    const Digits digits = split_by(a, divisor.constant());
    whole = digits.high;
    a = digits.low;
  }
  if (auto digits = digits_dividing(a, known_factor(divisor))) {
    const Division reduced = divide(digits->high, exact_quotient(divisor, digits->base));
    return {whole + reduced.quotient, reduced.remainder * digits->base + digits->low, reduced.atom};
  }
  const Division top = irreducible_quotient(a, divisor);
  const Range range = {0, a.range().low >= 0 ? std::min(a.range().high, by.high - 1) : by.high - 1};
  const Atom* partner = divisor.is_constant() ? top.atom : nullptr;
  const Expr joined = partner == nullptr ? Expr() : a - (top.quotient - pool.of(partner)) * divisor;
  return {whole + top.quotient,
          pool.atom(Atom::Kind::Remainder, a, divisor, range, partner, joined), top.atom};
}

// An expression congruent to `a`, with remainders written as quotients wherever they can be. That
// form is the same however the digits were joined, so congruent expressions cancel.
Expr without_remainders(Expr a, int64_t modulus) {
  ExprPool& pool = a.pool();
  Expr result = pool.constant(a.constant());
  for (const Term& term : a.terms()) {
    const Atom& atom = *term.atom;
    const Int coefficient = floor_mod(term.coefficient, Int(modulus));
    Expr image = pool.of(&atom);
    if (atom.quotient != nullptr) {
      image = without_remainders(atom.joined, modulus) - pool.of(atom.quotient) * atom.right;
    } else if (atom.kind == Atom::Kind::Remainder && atom.right.known_divisor() % modulus == 0) {
      image = without_remainders(atom.left, modulus);
    }
    result = result + image * coefficient;
  }
  return result;
}

}  // namespace

Expr operator/(Expr a, Expr divisor) { return divide(a, divisor).quotient; }

Expr operator%(Expr a, Expr divisor) { return divide(a, divisor).remainder; }

Expr residue(Expr a, int64_t modulus) {
  a = without_remainders(a, modulus);
  std::vector<Term> terms;
  for (const Term& term : a.terms()) {
    const Int coefficient = floor_mod(term.coefficient, Int(modulus));
    if (coefficient.value != 0) terms.push_back({term.atom, coefficient});
  }
  return a.pool().sum(std::move(terms), a.constant()) % modulus;
}

Expr non_negative(Expr a) {
  if (a.range().low >= 0) return a.pool().constant(0);
  if (a.range().high < 0) return a.pool().constant(-1);
  // high * base + low is non-negative exactly when high is.
  if (auto digits = digits_dividing(a, 0)) return non_negative(digits->high);
  for (const Term& term : a.terms()) {
    const Atom& atom = *term.atom;
    if (atom.kind != Atom::Kind::Quotient || !atom.right.is_constant() ||
        std::abs(term.coefficient.value) != 1) {
      continue;
    }
    const Int divisor = atom.right.constant();
    const Expr rest = (a - a.pool().of(&atom) * term.coefficient) * divisor;
    return non_negative(term.coefficient.value == 1 ? rest + atom.left
                                                    : rest - atom.left + (divisor - 1));
  }
  return a;
}

bool require(Conditions& conditions, Expr a) {
  a = non_negative(a);
  if (a.is_constant()) return a.is(0);
  for (const Expr& known : conditions) {
    if ((known + a).is_constant() && (known + a).constant().value < 0) return false;
  }
  for (Expr& known : conditions) {
    if (!(known - a).is_constant()) continue;
    if (a.constant().value < known.constant().value) known = a;
    return true;
  }
  conditions.push_back(a);
  return true;
}

}  // namespace meshfuse
