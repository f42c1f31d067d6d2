#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/check.h"

namespace meshfuse {

/// A number, a string or anything with `to_string()`.
inline constexpr auto kAsText = [](const auto& item) {
  if constexpr (requires { item.to_string(); }) {
    return item.to_string();
  } else {
    return formatted("{}", item);
  }
};

/// The items, each written by `format`, with `separator` between them.
template <class Items, class Format = decltype(kAsText)>
std::string join(const Items& items, std::string_view separator = ", ", Format format = {}) {
  std::string text;
  for (std::string_view before; const auto& item : items)
    text.append(std::exchange(before, separator)).append(std::invoke(format, item));
  return text;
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
