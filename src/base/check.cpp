#include "base/check.h"

#include <cstdio>
#include <print>

namespace meshfuse {

std::string formatted_from(std::string_view text, std::format_args arguments) {
  return std::vformat(text, arguments);
}

void internal_error(const char* file, int line, const char* condition) {
  throw Error(formatted("internal error at {}:{}: expected {}. Please report it with the program.",
                        file, line, condition));
}

void notice(const std::string& message) { std::println(stderr, "meshfuse: {}", message); }

}  // namespace meshfuse
