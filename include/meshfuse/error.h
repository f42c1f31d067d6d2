#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace meshfuse {

/// A run or a check failed.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A program, file, tensor or option is wrong. The message says what to change.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// A wait has reached its deadline, or lost its connection.
class DeadlineError : public Error {
 public:
  DeadlineError(const std::string& message, std::vector<int> missing)
      : Error(message), missing_ranks(std::move(missing)) {}

  /// Those that were in no wait of meshfuse's, and so did not answer: dead, stopped or busy.
  std::vector<int> missing_ranks;
};

}  // namespace meshfuse
