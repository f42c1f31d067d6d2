#include "ir/text/expressions.h"

#include <charconv>
#include <cmath>

#include "base/text.h"
#include "ir/limits.h"

namespace meshfuse {
namespace {

const std::map<std::string_view, std::string_view> kOperators = {
    {"+", "add"},       {"-", "sub"}, {"*", "mul"}, {"/", "div"},
    {"//", "floordiv"}, {"%", "mod"}, {"**", "pow"}};

std::optional<Size> integer_arithmetic(std::string_view symbol, const Size& a, const Size& b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "//") return a / b;
  if (symbol == "%") return a % b;
  if (symbol != "**" || !b.known() || b.value() < 0) return std::nullopt;
  MF_USER_CHECK(b.value() < 63, "an integer's exponent may be at most 62, not {}", b.value());
  Size power = 1;
  for (int64_t i = 0; i < b.value(); ++i) power = power * a;
  return power;
}

}  // namespace

Size ExpressionParser::integer() {
  const Token start = tokens_.peek();
  const Operand result = sum(/*as_integer=*/true);
  if (const auto* size = std::get_if<Size>(&result.content)) return *size;
  if (const auto* flag = std::get_if<bool>(&result.content)) return *flag;
  tokens_.fail(start, "expected an integer");
}

int ExpressionParser::small_number() {
  const Token start = tokens_.peek();
  const Size size = integer();
  if (!size.known() || size.value() < -kMaxRanks || size.value() > kMaxRanks) {
    tokens_.fail(start, formatted("expected an axis number, found {}", size.to_string()));
  }
  return static_cast<int>(size.value());
}

std::vector<Size> ExpressionParser::integers(std::string_view open, std::string_view close) {
  std::vector<Size> list;
  tokens_.list(open, close, [&] { list.push_back(integer()); });
  return list;
}

std::vector<int> ExpressionParser::small_numbers(std::string_view open, std::string_view close) {
  std::vector<int> list;
  tokens_.list(open, close, [&] { list.push_back(small_number()); });
  return list;
}

DType ExpressionParser::type() {
  const Token token = tokens_.peek();
  if (const std::optional<DType> type = parse_dtype(tokens_.name("a type"))) return *type;
  tokens_.fail(token, formatted("unknown type '{}'; the types are {}", token.text,
                                join(kDTypes, " ", &DTypeTraits::name)));
}

Value ExpressionParser::value() {
  const Token start = tokens_.peek();
  const Operand result = sum(/*as_integer=*/false);
  return build(start, [&] { return as_value(graph_, result); });
}

Value ExpressionParser::named_value() {
  const Token token = tokens_.peek();
  const auto found = values_.find(tokens_.name("a value's name"));
  if (found != values_.end()) return found->second;
  std::vector<std::string> known;
  for (const auto& entry : values_) known.push_back(entry.first);
  tokens_.fail(token, formatted("unknown name '{}'{}", token.text, suggestion(token.text, known)));
}

Operand ExpressionParser::sum(bool as_integer) {
  Operand result = term(as_integer);
  while (tokens_.peek().text == "+" || tokens_.peek().text == "-") {
    const Token symbol = tokens_.next();
    result = binary(symbol, result, term(as_integer), as_integer);
  }
  return result;
}

Operand ExpressionParser::term(bool as_integer) {
  Operand result = factor(as_integer);
  for (std::string_view next = tokens_.peek().text;
       next == "*" || next == "/" || next == "//" || next == "%"; next = tokens_.peek().text) {
    const Token symbol = tokens_.next();
    result = binary(symbol, result, factor(as_integer), as_integer);
  }
  return result;
}

Operand ExpressionParser::factor(bool as_integer) {
  const Token start = tokens_.peek();
  if (++depth_ > kMaxNesting) {
    tokens_.fail(start, formatted("nested deeper than the limit of {}", kMaxNesting));
  }
  const bool has_sign = tokens_.accept("-") || tokens_.accept("+");
  Operand result = has_sign ? factor(as_integer) : primary(as_integer);
  if (start.text == "-") {
    if (const auto* size = std::get_if<Size>(&result.content)) {
      result = tokens_.at(start, [&] { return Size(0) - *size; });
    } else if (const auto* real = std::get_if<double>(&result.content)) {
      result = -*real;
    } else {
      result = build(start, [&] { return apply(graph_, find_op("neg"), {{result}}); });
    }
  } else if (tokens_.peek().text == "**") {
    const Token symbol = tokens_.next();
    result = binary(symbol, result, factor(as_integer), as_integer);
  }
  --depth_;
  return result;
}

Operand ExpressionParser::primary(bool as_integer) {
  const Token token = tokens_.peek();
  if (tokens_.accept("(")) {
    Operand inner = sum(as_integer);
    tokens_.expect(")");
    return inner;
  }
  if (token.kind == Token::Kind::Integer || token.kind == Token::Kind::Real) {
    return number(tokens_.next());
  }
  if (token.kind != Token::Kind::Name)
    tokens_.fail_expecting(as_integer ? "an integer" : "a value");
  if (tokens_.peek(1).text != "(") return name(token, as_integer);
  tokens_.next();
  if (token.text == "size") return size_call();
  if (!as_integer) return call(token);
  const std::vector<Size> pair = integers("(", ")");
  if (pair.size() == 2 && token.text == "maximum") return max(pair[0], pair[1]);
  if (pair.size() == 2 && token.text == "minimum") return min(pair[0], pair[1]);
  tokens_.fail(token, "expected an integer");
}

Operand ExpressionParser::number(const Token& token) const {
  std::string digits(token.text);
  std::erase(digits, '_');
  const auto read = [&](auto value) {
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) {
      tokens_.fail(token, formatted("{} does not fit in 64 bits", token.text));
    }
    return Operand(value);
  };
  return token.kind == Token::Kind::Integer ? read(int64_t{0}) : read(0.0);
}

Operand ExpressionParser::name(const Token& token, bool as_integer) {
  const std::string text(token.text);
  const auto value = values_.find(text);
  if (value != values_.end() && !as_integer) return named_value();
  if (value != values_.end() && (*graph_)[value->second.id()].op->kind == OpKind::Scalar) {
    tokens_.fail(
        token,
        formatted("scalar {} can change between calls, so it cannot be a size or position", text));
  }
  static const std::map<std::string_view, Operand> constants = {{"true", true},    {"True", true},
                                                                {"false", false},  {"False", false},
                                                                {"inf", HUGE_VAL}, {"nan", NAN}};
  if (const auto found = constants.find(text); found != constants.end()) {
    tokens_.next();
    return found->second;
  }
  // A misspelt value would otherwise pass for a size that is set later.
  if (!as_integer && !size_names_.contains(text) && (text[0] < 'A' || text[0] > 'Z')) {
    return named_value();
  }
  size_names_.insert(text);
  return tokens_.at(tokens_.next(), [&] { return Size(text); });
}

// `size(a, dim)` is a global size. `size(N)` reads its argument as sizes, whatever values exist.
Operand ExpressionParser::size_call() {
  tokens_.expect("(");
  Size size;
  if (tokens_.peek(1).text == ",") {
    const Token start = tokens_.peek();
    const std::vector<Size> shape = named_value().shape();
    tokens_.expect(",");
    const int dim = small_number();
    size = shape[tokens_.at(start, [&] { return checked_dim(dim, shape); })];
  } else {
    size = integer();
  }
  tokens_.expect(")");
  return size;
}

Operand ExpressionParser::call(const Token& token) {
  OpCall call = tokens_.at(token, [&] { return OpCall(token.text); });
  tokens_.list("(", ")", [&] {
    const Token start = tokens_.peek();
    std::string keyword;
    if (tokens_.peek(1).text == "=") {
      keyword = tokens_.name("a parameter's name");
      tokens_.expect("=");
    }
    call.give(argument(tokens_.at(start, [&] { return call.next(keyword); })));
  });
  return build(token, [&] { return call.add_to(graph_); });
}

Arguments ExpressionParser::argument(const Parameter& parameter) {
  switch (parameter.kind) {
    case Parameter::Kind::Tensor: return {{sum(/*as_integer=*/false)}};
    case Parameter::Kind::Tensors: {
      Arguments list = {};
      const bool round = tokens_.peek().text == "(";
      tokens_.list(round ? "(" : "[", round ? ")" : "]",
                   [&] { list.tensors.push_back(sum(/*as_integer=*/false)); });
      return list;
    }
    case Parameter::Kind::Integer: return {{}, {{integer()}}};
    case Parameter::Kind::Integers:
      if (tokens_.peek().text == "(") return {{}, {integers("(", ")")}};
      if (tokens_.peek().text != "[" && parameter.name == "dims") return {{}, {{integer()}}};
      return {{}, {integers("[", "]")}};
    case Parameter::Kind::Type: break;
  }
  return {{}, {}, type()};
}

Operand ExpressionParser::binary(const Token& symbol, const Operand& a, const Operand& b,
                                 bool as_integer) {
  const auto* x = std::get_if<Size>(&a.content);
  const auto* y = std::get_if<Size>(&b.content);
  if (x != nullptr && y != nullptr) {
    const auto size = tokens_.at(symbol, [&] { return integer_arithmetic(symbol.text, *x, *y); });
    if (size) return *size;
  }
  if (as_integer) {
    tokens_.fail(symbol,
                 symbol.text == "/" ? "an integer divides with //" : "expected integers here");
  }
  // As in Python, an integer to a negative power is a float.
  const bool fraction = symbol.text == "**" && x != nullptr && y != nullptr && y->known();
  const Arguments operands = {{a, fraction ? Operand(static_cast<double>(y->value())) : b}};
  return build(symbol,
               [&] { return apply(graph_, find_op(kOperators.at(symbol.text)), operands); });
}

// Records where the new nodes were written, for the errors that wait on sizes.
Value ExpressionParser::build(const Token& token, const std::function<Value()>& add) {
  const ValueId first_new = graph_->size();
  Value value = tokens_.at(token, add);
  for (ValueId id = first_new; id < graph_->size(); ++id)
    graph_->nodes[id].source = tokens_.where(token);
  return value;
}

}  // namespace meshfuse
