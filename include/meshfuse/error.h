#pragma once

#include <stdexcept>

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

}  // namespace meshfuse
