#include "ir/text/tokens.h"

#include <algorithm>
#include <utility>

#include "ir/limits.h"

namespace meshfuse {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

// The kind and length of the token that `text` starts with. The length is 0 if there is none.
std::pair<Token::Kind, size_t> scan(std::string_view text) {
  const auto at = [&](size_t i) { return i < text.size() ? text[i] : '\0'; };
  size_t end = 0;
  if (is_letter(at(0))) {
    while (is_letter(at(end)) || is_digit(at(end))) ++end;
    return {Token::Kind::Name, end};
  }
  if (is_digit(at(0)) || (at(0) == '.' && is_digit(at(1)))) {
    const auto digits = [&] {
      while (is_digit(at(end)) || (at(end) == '_' && is_digit(at(end + 1)))) ++end;
    };
    digits();
    const size_t whole = end;
    if (at(end) == '.') ++end, digits();
    const size_t sign = at(end + 1) == '+' || at(end + 1) == '-' ? 1 : 0;
    if ((at(end) == 'e' || at(end) == 'E') && is_digit(at(end + 1 + sign)))
      end += 1 + sign, digits();
    return {end == whole ? Token::Kind::Integer : Token::Kind::Real, end};
  }
  if (text.starts_with("//") || text.starts_with("**")) return {Token::Kind::Symbol, 2};
  const bool symbol = std::string_view("()[],:=+-*/%").find(at(0)) != std::string_view::npos;
  return {Token::Kind::Symbol, symbol ? 1 : 0};
}

}  // namespace

Tokens::Tokens(std::string_view text, std::string source_name)
    : source_name_(std::move(source_name)) {
  MF_USER_CHECK(std::ssize(text) <= kMaxProgramBytes, "{}: larger than the limit of {} bytes",
                source_name_, kMaxProgramBytes);
  MF_USER_CHECK(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"),
                "{}:1:1: the file is UTF-16; save it as UTF-8", source_name_);
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  int line = 1;
  int column = 1;
  while (!text.empty()) {
    size_t length = 1;
    if (text[0] == '\n' || text[0] == '\r') {
      length = text.starts_with("\r\n") ? 2 : 1;
      if (open_brackets_.empty()) add({Token::Kind::EndOfLine, "", line, column});
      ++line;
      column = 1 - static_cast<int>(length);
    } else if (text[0] == '#') {
      length = std::min(text.find_first_of("\r\n"), text.size());
    } else if (text[0] != ' ' && text[0] != '\t') {
      const auto [kind, size] = scan(text);
      const Token token = {kind, text.substr(0, size), line, column};
      if (size == 0) {
        const auto byte = static_cast<unsigned char>(text[0]);
        fail(token, byte > ' ' && byte < 127
                        ? formatted("unexpected character '{}'", text[0])
                        : formatted("unexpected byte 0x{:02X}: outside comments a program is ASCII",
                                    byte));
      }
      add(token);
      length = size;
    }
    column += static_cast<int>(length);
    text.remove_prefix(length);
  }
  if (!open_brackets_.empty()) {
    fail(open_brackets_.back(), formatted("this '{}' is never closed", open_brackets_.back().text));
  }
  add({Token::Kind::EndOfLine, "", line, column});
  add({Token::Kind::EndOfText, "", line, column});
}

void Tokens::add(const Token& token) {
  if (token.kind == Token::Kind::EndOfLine) {
    if (std::exchange(in_statement_, 0) == 0) return;
  } else if (++in_statement_ > kMaxTokensInStatement) {
    fail(token,
         formatted("the statement is longer than the limit of {} tokens", kMaxTokensInStatement));
  }
  if (token.text == "(" || token.text == "[") open_brackets_.push_back(token);
  if ((token.text == ")" || token.text == "]") && !open_brackets_.empty())
    open_brackets_.pop_back();
  if (tokens_.size() == kMaxTokens)
    fail(token, formatted("the program is longer than the limit of {} tokens", kMaxTokens));
  tokens_.push_back(token);
}

const Token& Tokens::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

Token Tokens::next() {
  const Token token = peek();
  ++position_;
  return token;
}

bool Tokens::accept(std::string_view text) {
  if (peek().text != text) return false;
  ++position_;
  return true;
}

void Tokens::expect(std::string_view text) {
  if (!accept(text)) fail_expecting(formatted("'{}'", text));
}

std::string Tokens::name(std::string_view what) {
  if (peek().kind != Token::Kind::Name) fail_expecting(what);
  return std::string(next().text);
}

std::string Tokens::where(const Token& token) const {
  return formatted("{}:{}:{}", source_name_, token.line, token.column);
}

void Tokens::fail(const Token& token, const std::string& message) const {
  throw UsageError(where(token) + ": " + message);
}

void Tokens::fail_expecting(std::string_view what) const {
  const std::string found =
      peek().text.empty() ? "the end of the line" : formatted("'{}'", peek().text);
  fail(peek(), formatted("expected {}, found {}", what, found));
}

}  // namespace meshfuse
