#include "meshfuse/size.h"

#include "base/integer.h"
#include "base/text.h"

namespace meshfuse {

struct Size::Tree {
  std::string name;
  char op = 0;
  Size left, right;
  int64_t terms = 1;
};

Size::Size(std::string name) {
  check_name("a size", name);
  tree_ = std::make_shared<Tree>(Tree{std::move(name), 0, {}, {}});
}

Size Size::at_run_time(int64_t value) {
  Size size(value);
  size.run_time_ = true;
  return size;
}

int64_t Size::value() const {
  MF_USER_CHECK(known(), "size {} has no value: no input's shape gives it, and it is not set",
                join(names()));
  return value_;
}

Size Size::combine(char op, const Size& a, const Size& b) {
  if (!a.known() || !b.known()) {
    if (((op == '+' || op == '-') && b.is(0)) || ((op == '*' || op == '/') && b.is(1))) return a;
    if ((op == '+' && a.is(0)) || (op == '*' && a.is(1))) return b;
    if (op == '*' && (a.is(0) || b.is(0))) return 0;
    Size size;
    size.tree_ = std::make_shared<Tree>(Tree{"", op, a, b, checked_add(a.terms(), b.terms())});
    return size;
  }
  const int64_t x = a.value_;
  const int64_t y = b.value_;
  MF_USER_CHECK(y != 0 || (op != '/' && op != '%'), "{} is divided by zero", x);
  Size size;
  size.run_time_ = a.run_time_ || b.run_time_;
  switch (op) {
    case '+': size.value_ = checked_add(x, y); break;
    case '-': size.value_ = checked_add(x, checked_mul(y, -1)); break;
    case '*': size.value_ = checked_mul(x, y); break;
    case '/': size.value_ = y == -1 ? checked_mul(x, y) : floor_div(x, y); break;
    case '%': size.value_ = y == -1 ? 0 : floor_mod(x, y); break;
    case '>': size.value_ = std::max(x, y); break;
    default: size.value_ = std::min(x, y);
  }
  return size;
}

Size Size::bind(const Sizes& sizes) const {
  if (known()) return *this;
  if (tree_->op != 0) return combine(tree_->op, tree_->left.bind(sizes), tree_->right.bind(sizes));
  const auto found = sizes.find(tree_->name);
  return found == sizes.end() ? *this : at_run_time(found->second);
}

std::set<std::string> Size::names() const {
  if (known()) return {};
  if (tree_->op == 0) return {tree_->name};
  std::set<std::string> names = tree_->left.names();
  names.merge(tree_->right.names());
  return names;
}

int64_t Size::terms() const { return known() ? 1 : tree_->terms; }

std::string Size::to_string() const {
  if (known()) return std::to_string(value_);
  if (tree_->op == 0) return tree_->name;
  if (tree_->op == '>' || tree_->op == '<') {
    return formatted("{}({}, {})", tree_->op == '>' ? "maximum" : "minimum",
                     tree_->left.to_string(), tree_->right.to_string());
  }
  const auto operand = [](const Size& size) {
    return size.known() || size.tree_->op == 0 ? size.to_string() : "(" + size.to_string() + ")";
  };
  return formatted("{} {} {}", operand(tree_->left),
                   tree_->op == '/' ? "//" : std::string(1, tree_->op), operand(tree_->right));
}

bool operator==(const Size& a, const Size& b) {
  if (a.known() || b.known()) return a.known() && b.is(a.value_);
  return a.tree_ == b.tree_ || (a.tree_->name == b.tree_->name && a.tree_->op == b.tree_->op &&
                                a.tree_->left == b.tree_->left && a.tree_->right == b.tree_->right);
}

}  // namespace meshfuse
