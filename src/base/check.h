#pragma once

#include <format>
#include <string>

#include "meshfuse/error.h"

/// The user's mistake: the message names the op, the values and the cause.
#define MF_USER_CHECK(condition, ...)                                   \
  do {                                                                  \
    if (!(condition)) [[unlikely]]                                      \
      throw ::meshfuse::UsageError(::meshfuse::formatted(__VA_ARGS__)); \
  } while (false)

/// Our own mistake.
#define MF_ASSERT(condition)                                      \
  do {                                                            \
    if (!(condition)) [[unlikely]]                                \
      ::meshfuse::internal_error(__FILE__, __LINE__, #condition); \
  } while (false)

namespace meshfuse {

std::string formatted_from(std::string_view text, std::format_args arguments);

/// As std::format, which takes seconds to compile in each file that calls it.
template <class... Arguments>
std::string formatted(std::format_string<const Arguments&...> text, const Arguments&... arguments) {
  return formatted_from(text.get(), std::make_format_args(arguments...));
}

[[noreturn]] void internal_error(const char* file, int line, const char* condition);

/// Runs `action`, putting `context` in front of any usage error that it raises.
template <class Action>
auto in_context(const std::string& context, Action&& action) {
  try {
    return action();
  } catch (const UsageError& error) {
    if (context.empty()) throw;
    throw UsageError(context + ": " + error.what());
  }
}

/// A base for classes whose destructors release or undo something.
struct NotCopied {
  NotCopied() = default;
  NotCopied(const NotCopied&) = delete;
  NotCopied& operator=(const NotCopied&) = delete;
};

/// Runs an action, which must not throw, however its scope ends.
template <class Action>
class AtExit : NotCopied {
 public:
  explicit AtExit(Action action) : action_(std::move(action)) {}
  ~AtExit() { action_(); }

 private:
  Action action_;
};

/// Tells the user of a choice that they did not make, on standard error.
void notice(const std::string& message);

}  // namespace meshfuse
