#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

namespace meshfuse {

/// Values for size names.
using Sizes = std::map<std::string, int64_t>;

/// An integer in a program: a number, a size name, a mesh axis name, or arithmetic on those.
/// Division and remainder round down, as in Python.
class Size {
 public:
  Size() = default;
  template <std::integral T>
  Size(T value) : value_(static_cast<int64_t>(value)) {}
  explicit Size(std::string name);

  /// A number that kernels take as an argument, so that another value rarely needs a compile.
  static Size at_run_time(int64_t value);

  bool known() const { return tree_ == nullptr; }
  bool is(int64_t number) const { return known() && value_ == number; }
  bool is_run_time() const { return run_time_; }
  /// Throws if a name in it has no value.
  int64_t value() const;

  /// Replaces the names that `sizes` holds.
  Size bind(const Sizes& sizes) const;
  std::set<std::string> names() const;
  /// How many numbers and names it is written with.
  int64_t terms() const;
  std::string to_string() const;

  friend bool operator==(const Size& a, const Size& b);
  friend Size operator+(const Size& a, const Size& b) { return combine('+', a, b); }
  friend Size operator-(const Size& a, const Size& b) { return combine('-', a, b); }
  friend Size operator*(const Size& a, const Size& b) { return combine('*', a, b); }
  friend Size operator/(const Size& a, const Size& b) { return combine('/', a, b); }
  friend Size operator%(const Size& a, const Size& b) { return combine('%', a, b); }
  friend Size max(const Size& a, const Size& b) { return combine('>', a, b); }
  friend Size min(const Size& a, const Size& b) { return combine('<', a, b); }

 private:
  struct Tree;
  static Size combine(char op, const Size& a, const Size& b);

  int64_t value_ = 0;
  bool run_time_ = false;
  std::shared_ptr<const Tree> tree_;
};

/// The sizes of a whole tensor.
struct Shape : std::vector<int64_t> {
  using vector::vector;
};

/// The sizes of one rank's share of a tensor.
struct LocalShape : std::vector<int64_t> {
  using vector::vector;
};

}  // namespace meshfuse
