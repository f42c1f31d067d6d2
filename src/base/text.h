#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

namespace meshfuse {

/// The items, each written by `format`, with `separator` between them.
template <class Items, class Format>
std::string join(const Items& items, std::string_view separator, Format format) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += format(item);
    first = false;
  }
  return text;
}

/// "1, 2, 3", for numbers, strings and anything with `to_string()`.
template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) {
    if constexpr (requires { item.to_string(); }) {
      return item.to_string();
    } else {
      return fmt::format("{}", item);
    }
  });
}

/// "[1, 2, 3]"
template <class Items>
std::string bracketed(const Items& items) {
  return "[" + join(items) + "]";
}

/// Throws unless `name` is ASCII letters, digits and underscores, not starting with a digit.
void check_name(std::string_view what, std::string_view name);

/// "; did you mean 'x'?" if one of `known` is close to `name`, else nothing.
std::string suggestion(std::string_view name, const std::vector<std::string>& known);

}  // namespace meshfuse
