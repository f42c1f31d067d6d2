#pragma once

#include <deque>
#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/integer.h"

// Integer expressions for indices and addresses. Building one simplifies it, and equal
// expressions share one node. Division and remainder round down, and divisors are positive.
namespace meshfuse {

class ExprPool;
struct Atom;

/// Both ends are included.
struct Range {
  int64_t low = 0;
  int64_t high = 0;
};

Range operator+(Range a, Range b);
Range operator*(Range a, Range b);

/// A lookup is a number read from memory. `right` tells lookups apart, and `left` has all the
/// variables that it depends on.
enum class AtomKind { Variable, Product, Quotient, Remainder, Lookup };

struct Term {
  const Atom* atom;
  Int coefficient;

  bool operator==(const Term&) const = default;
};

/// A sum of terms and a constant. Valid while its pool lives.
class Expr {
 public:
  Expr() = default;

  explicit operator bool() const { return node_ != nullptr; }
  /// Ordered by their atoms' age.
  const std::vector<Term>& terms() const { return node_->terms; }
  Int constant() const { return node_->constant; }
  Range range() const { return node_->range; }
  /// How many atoms it has when written out.
  int64_t size() const { return node_->size; }
  ExprPool& pool() const { return *node_->pool; }

  bool is_constant() const { return terms().empty(); }
  bool is(int64_t number) const { return is_constant() && constant().value == number; }
  /// The atom, if the expression is exactly one.
  const Atom* as_atom() const;
  /// The coefficient of a variable's own term.
  Int coefficient(Expr variable) const;
  bool depends_on(Expr variable) const;
  /// Its atoms of one kind, at any depth.
  std::vector<const Atom*> atoms(AtomKind kind) const;
  /// The greatest number known to divide it; 0 for zero.
  int64_t known_divisor() const;
  std::string to_string() const;

  bool operator==(const Expr&) const = default;
  struct Hash {
    size_t operator()(Expr expr) const { return expr.node_->hash; }
  };

 private:
  friend class ExprPool;
  struct Node {
    ExprPool* pool;
    std::vector<Term> terms;
    Int constant;
    Range range;
    size_t hash;
    int64_t size = 0;

    bool operator==(const Node& other) const {
      return terms == other.terms && constant == other.constant;
    }
  };
  explicit Expr(const Node* node) : node_(node) {}

  const Node* node_ = nullptr;
};

struct Atom {
  using Kind = AtomKind;
  Kind kind;
  int id;
  Range range;
  Expr left, right;
  std::string name{};
  /// For a remainder by a constant: `quotient * right + remainder` is `joined`.
  const Atom* quotient = nullptr;
  Expr joined{};
};

class ExprPool : NotCopied {
 public:
  Expr constant(Int value) { return sum({}, value); }
  /// A new variable, distinct from all others whatever its name.
  Expr variable(std::string name, Range range);

  // These build exactly what they are given. The operators below simplify first.
  Expr sum(std::vector<Term> ordered_terms, Int constant);
  Expr atom(Atom::Kind kind, Expr left, Expr right, Range range, const Atom* quotient = nullptr,
            Expr joined = {});
  Expr of(const Atom* atom) { return sum({{atom, 1}}, 0); }

 private:
  struct NodeHash {
    size_t operator()(const Expr::Node& node) const { return node.hash; }
  };
  std::unordered_set<Expr::Node, NodeHash> nodes_;
  std::deque<Atom> atoms_;
  std::map<std::tuple<Atom::Kind, const void*, const void*>, const Atom*> compound_atoms_;
};

Expr operator+(Expr a, Expr b);
Expr operator+(Expr a, Int b);
Expr operator*(Expr a, Expr b);
Expr operator*(Expr a, Int b);
inline Expr operator-(Expr a, Expr b) { return a + b * -1; }
inline Expr operator-(Expr a, Int b) { return a + b * -1; }

/// Replaces variables and simplifies again. Shared parts are rebuilt once.
class Substitution {
 public:
  /// Set every variable before the first use.
  void set(Expr variable, Expr value) { images_[variable.as_atom()] = value; }
  void set_lookup(int64_t which, Expr value) { lookups_[which] = value; }
  Expr operator()(Expr expr);

 private:
  Expr image(const Atom* atom, ExprPool& pool);
  std::unordered_map<const Atom*, Expr> images_;
  std::map<int64_t, Expr> lookups_;
};

/// Computes expressions at one point. A variable that is not set takes its lowest value, and a
/// lookup that of its left side.
class Evaluation {
 public:
  void set(Expr variable, int64_t value) { values_[variable.as_atom()] = value; }
  int64_t operator()(Expr expr) const;

 private:
  int64_t value(const Atom* atom) const;
  std::unordered_map<const Atom*, int64_t> values_;
};

}  // namespace meshfuse
