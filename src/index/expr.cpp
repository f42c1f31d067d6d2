#include "index/expr.h"

#include <algorithm>

#include "base/text.h"
#include "index/division.h"

namespace meshfuse {
namespace {

size_t mix(size_t hash, size_t value) {
  return (hash ^ value) * 0x9E3779B97F4A7C15ULL + (hash >> 29);
}

Expr add_terms(Expr a, Expr b) {
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  auto next = b.terms().begin();
  for (Term term : a.terms()) {
    while (next != b.terms().end() && next->atom->id < term.atom->id) terms.push_back(*next++);
    if (next != b.terms().end() && next->atom == term.atom) {
      term.coefficient = term.coefficient + (next++)->coefficient;
    }
    if (term.coefficient.value != 0) terms.push_back(term);
  }
  terms.insert(terms.end(), next, b.terms().end());
  return a.pool().sum(std::move(terms), a.constant() + b.constant());
}

Expr without(Expr sum, const Term& first, const Term& second) {
  std::vector<Term> terms = sum.terms();
  std::erase_if(terms, [&](const Term& term) { return term == first || term == second; });
  return sum.pool().sum(std::move(terms), sum.constant());
}

// Joins neighbouring digits of one number. This is what cancels a reshape.
//   x / c * c + x % c              is  x
//   (x / c + y) % d * c + x % c    is  (x + y * c) % (c * d)
Expr join_digits(Expr sum) {
  ExprPool& pool = sum.pool();
  for (const Term& low : sum.terms()) {
    const Atom& remainder = *low.atom;
    if (remainder.quotient == nullptr) continue;
    const Int base = remainder.right.constant();
    for (const Term& high : sum.terms()) {
      if (high.coefficient.value % base.value != 0 ||
          high.coefficient.value / base.value != low.coefficient.value) {
        continue;
      }
      if (high.atom == remainder.quotient) {
        return without(sum, low, high) + remainder.joined * low.coefficient;
      }
      if (high.atom->kind != Atom::Kind::Remainder) continue;
      for (const Term& inner : high.atom->left.terms()) {
        if (inner.coefficient.value != 1 || inner.atom != remainder.quotient) continue;
        const Expr number = remainder.joined + (high.atom->left - pool.of(inner.atom)) * base;
        return without(sum, low, high) + number % (high.atom->right * base) * low.coefficient;
      }
    }
  }
  return sum;
}

std::string atom_to_string(const Atom& atom) {
  if (atom.kind == Atom::Kind::Variable) return atom.name;
  if (atom.kind == Atom::Kind::Lookup)
    return formatted("id{}[{}]", atom.right.to_string(), atom.left.to_string());
  const auto side = [](Expr expr) {
    return expr.is_constant() || expr.as_atom() != nullptr ? expr.to_string()
                                                           : "(" + expr.to_string() + ")";
  };
  const char* op = atom.kind == Atom::Kind::Product    ? "*"
                   : atom.kind == Atom::Kind::Quotient ? "/"
                                                       : "%";
  return formatted("({} {} {})", side(atom.left), op, side(atom.right));
}

}  // namespace

Range operator+(Range a, Range b) {
  return {checked_add(a.low, b.low), checked_add(a.high, b.high)};
}

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({checked_mul(a.low, b.low), checked_mul(a.low, b.high),
                                        checked_mul(a.high, b.low), checked_mul(a.high, b.high)});
  return {low, high};
}

const Atom* Expr::as_atom() const {
  const bool alone =
      terms().size() == 1 && terms()[0].coefficient.value == 1 && constant().value == 0;
  return alone ? terms()[0].atom : nullptr;
}

Int Expr::coefficient(Expr variable) const {
  for (const Term& term : terms()) {
    if (term.atom == variable.as_atom()) return term.coefficient;
  }
  return 0;
}

bool Expr::depends_on(Expr variable) const {
  return std::ranges::any_of(terms(), [&](const Term& term) {
    if (term.atom->kind == Atom::Kind::Variable) return term.atom == variable.as_atom();
    return term.atom->left.depends_on(variable) || term.atom->right.depends_on(variable);
  });
}

std::vector<const Atom*> Expr::atoms(AtomKind kind) const {
  std::vector<const Atom*> found;
  for (const Term& term : terms()) {
    if (term.atom->kind == kind) found.push_back(term.atom);
    if (term.atom->kind == Atom::Kind::Variable) continue;
    for (const Expr side : {term.atom->left, term.atom->right})
      found.append_range(side.atoms(kind));
  }
  return found;
}

int64_t Expr::known_divisor() const {
  int64_t divisor = std::abs(constant().value);
  for (const Term& term : terms()) divisor = std::gcd(divisor, term.coefficient.value);
  return divisor;
}

std::string Expr::to_string() const {
  std::vector<std::string> parts;
  for (const Term& term : terms()) {
    const std::string atom = atom_to_string(*term.atom);
    parts.push_back(term.coefficient.value == 1 ? atom
                                                : formatted("{}*{}", term.coefficient.value, atom));
  }
  if (parts.empty() || constant().value != 0) parts.push_back(std::to_string(constant().value));
  return join(parts, " + ");
}

Expr ExprPool::variable(std::string name, Range range) {
  MF_ASSERT(range.low <= range.high);
  atoms_.push_back(
      {Atom::Kind::Variable, static_cast<int>(atoms_.size()), range, {}, {}, std::move(name)});
  return of(&atoms_.back());
}

Expr ExprPool::sum(std::vector<Term> ordered_terms, Int constant) {
  Expr::Node node{this,
                  std::move(ordered_terms),
                  constant,
                  {constant.value, constant.value},
                  mix(1, constant.value)};
  for (const Term& term : node.terms) {
    const Atom& atom = *term.atom;
    // A remainder is computed from its dividend twice, and NVRTC's time doubles with it.
    node.size += 1 + (atom.left ? atom.left.size() * (atom.kind == Atom::Kind::Remainder ? 2 : 1) +
                                      atom.right.size()
                                : 0);
    node.hash = mix(mix(node.hash, term.atom->id), term.coefficient.value);
    node.range =
        node.range + term.atom->range * Range{term.coefficient.value, term.coefficient.value};
  }
  return Expr(&*nodes_.insert(std::move(node)).first);
}

Expr ExprPool::atom(Atom::Kind kind, Expr left, Expr right, Range range, const Atom* quotient,
                    Expr joined) {
  const Atom*& known = compound_atoms_[{kind, left.node_, right.node_}];
  if (known == nullptr) {
    atoms_.push_back(
        {kind, static_cast<int>(atoms_.size()), range, left, right, {}, quotient, joined});
    known = &atoms_.back();
  }
  return of(known);
}

Expr operator+(Expr a, Expr b) {
  if (b.is_constant()) return a + b.constant();
  if (a.is_constant()) return b + a.constant();
  return join_digits(add_terms(a, b));
}

Expr operator+(Expr a, Int b) {
  return b.value == 0 ? a : a.pool().sum(a.terms(), a.constant() + b);
}

Expr operator*(Expr a, Int b) {
  if (b.value == 1) return a;
  if (b.value == 0) return a.pool().constant(0);
  std::vector<Term> terms = a.terms();
  for (Term& term : terms) term.coefficient = term.coefficient * b;
  return a.pool().sum(std::move(terms), a.constant() * b);
}

Expr operator*(Expr a, Expr b) {
  ExprPool& pool = a.pool();
  Expr result = a * b.constant() + (b - b.constant()) * a.constant();
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) {
      const bool ordered = left.atom->id < right.atom->id;
      const Expr atom = pool.atom(Atom::Kind::Product, pool.of(ordered ? left.atom : right.atom),
                                  pool.of(ordered ? right.atom : left.atom),
                                  left.atom->range * right.atom->range);
      result = result + atom * (left.coefficient * right.coefficient);
    }
  }
  return result;
}

Expr Substitution::operator()(Expr expr) {
  ExprPool& pool = expr.pool();
  std::vector<Term> kept;
  std::vector<std::pair<Expr, Int>> replaced;
  Int constant = expr.constant();
  for (const Term& term : expr.terms()) {
    const Expr value = image(term.atom, pool);
    if (value.as_atom() == term.atom) {
      kept.push_back(term);
    } else if (value.is_constant()) {
      constant = constant + value.constant() * term.coefficient;
    } else {
      replaced.emplace_back(value, term.coefficient);
    }
  }
  Expr result = pool.sum(std::move(kept), constant);
  for (const auto& [value, coefficient] : replaced) result = result + value * coefficient;
  return result;
}

Expr Substitution::image(const Atom* atom, ExprPool& pool) {
  if (const auto known = images_.find(atom); known != images_.end()) return known->second;
  Expr result = pool.of(atom);
  if (atom->kind == Atom::Kind::Lookup) {
    const auto known = lookups_.find(atom->right.constant().value);
    result = known != lookups_.end()
                 ? known->second
                 : pool.atom(atom->kind, (*this)(atom->left), atom->right, atom->range);
  } else if (atom->kind != Atom::Kind::Variable) {
    const Expr left = (*this)(atom->left);
    const Expr right = (*this)(atom->right);
    if (left != atom->left || right != atom->right) {
      result = atom->kind == Atom::Kind::Product    ? left * right
               : atom->kind == Atom::Kind::Quotient ? left / right
                                                    : left % right;
    }
  }
  return images_[atom] = result;
}

int64_t Evaluation::operator()(Expr expr) const {
  int64_t sum = expr.constant().value;
  for (const Term& term : expr.terms()) sum += term.coefficient.value * value(term.atom);
  return sum;
}

int64_t Evaluation::value(const Atom* atom) const {
  if (atom->kind == Atom::Kind::Variable) {
    const auto known = values_.find(atom);
    return known == values_.end() ? atom->range.low : known->second;
  }
  const int64_t left = (*this)(atom->left);
  if (atom->kind == Atom::Kind::Lookup) return left;
  const int64_t right = (*this)(atom->right);
  if (atom->kind == Atom::Kind::Product) return left * right;
  return atom->kind == Atom::Kind::Quotient ? floor_div(left, right) : floor_mod(left, right);
}

}  // namespace meshfuse
