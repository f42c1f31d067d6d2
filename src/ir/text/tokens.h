#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/check.h"

namespace meshfuse {

struct Token {
  enum class Kind { Name, Integer, Real, Symbol, EndOfLine, EndOfText };
  Kind kind;
  std::string_view text;
  int line;
  int column;
};

/// The tokens of a program, read in order. A line goes on while a bracket is open.
class Tokens {
 public:
  Tokens(std::string_view text, std::string source_name);

  const Token& peek(size_t ahead = 0) const;
  Token next();
  /// Takes the next token if it has this text.
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string name(std::string_view what);

  /// "file:line:column"
  std::string where(const Token& token) const;
  [[noreturn]] void fail(const Token& token, const std::string& message) const;
  [[noreturn]] void fail_expecting(std::string_view what) const;

  /// Runs `action`, blaming `token` for any usage error.
  template <class Action>
  auto at(const Token& token, Action&& action) const {
    return in_context(where(token), action);
  }

  /// Calls `item` for each entry of a bracketed list. A last comma is allowed.
  template <class Item>
  void list(std::string_view open, std::string_view close, Item item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!accept(",") && peek().text != close) fail_expecting(formatted("',' or '{}'", close));
    }
  }

 private:
  void add(const Token& token);

  std::string source_name_;
  std::vector<Token> tokens_;
  std::vector<Token> open_brackets_;
  int in_statement_ = 0;
  size_t position_ = 0;
};

}  // namespace meshfuse
