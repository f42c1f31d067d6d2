#include "base/check.h"

#include <cstdio>

namespace meshfuse {

void internal_error(const char* file, int line, const char* condition) {
  throw Error(
      fmt::format("internal error at {}:{}: expected {}. Please report it with the program.", file,
                  line, condition));
}

void notice(const std::string& message) { fmt::print(stderr, "meshfuse: {}\n", message); }

}  // namespace meshfuse
