#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "ir/text/tokens.h"

namespace meshfuse {

/// Reads integers and tensor expressions, adding the latter to a graph.
class ExpressionParser {
 public:
  ExpressionParser(Tokens& tokens, std::shared_ptr<Graph> graph)
      : tokens_(tokens), graph_(std::move(graph)) {}

  /// Every name in it is a size name.
  Size integer();
  /// An integer that needs no size's value, such as a dimension.
  int small_number();
  std::vector<Size> integers(std::string_view open, std::string_view close);
  std::vector<int> small_numbers(std::string_view open, std::string_view close);
  DType type();
  Value value();

  /// The value that the next token names.
  Value named_value();
  void define(const std::string& name, const Value& value) {
    values_.insert_or_assign(name, value);
  }

  void define_size(const std::string& name) { size_names_.insert(name); }

 private:
  Operand sum(bool as_integer);
  Operand term(bool as_integer);
  Operand factor(bool as_integer);
  Operand primary(bool as_integer);
  Operand number(const Token& token) const;
  Operand name(const Token& token, bool as_integer);
  Operand size_call();
  Operand call(const Token& token);
  Arguments argument(const Parameter& parameter);
  Operand binary(const Token& symbol, const Operand& a, const Operand& b, bool as_integer);
  Value build(const Token& token, const std::function<Value()>& add);

  Tokens& tokens_;
  std::shared_ptr<Graph> graph_;
  std::map<std::string, Value> values_;
  std::set<std::string> size_names_;
  int depth_ = 0;
};

}  // namespace meshfuse
