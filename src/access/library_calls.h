#pragma once

#include <vector>

#include "access/storage.h"
#include "base/library_forms.h"
#include "ir/graph.h"

namespace meshfuse {

/// Calls of a library that differ only in their addresses.
struct LibraryCalls {
  struct Argument {
    BufferId buffer;
    /// Over all the calls.
    int64_t elements;
    bool is_written = false;
  };

  /// What they compute, or one of several such values.
  ValueId value;
  CallForm form;
  std::vector<Argument> arguments;
  /// For each call, each argument's address in elements.
  std::vector<std::vector<int64_t>> addresses;

  /// Makes the calls so far `count` times, with the first arguments further on by `steps` each
  /// time.
  void repeat(int64_t count, const std::vector<int64_t>& steps) {
    for (size_t inner = addresses.size(), i = inner; i < inner * count; ++i) {
      addresses.push_back(addresses[i - inner]);
      for (size_t k = 0; k < steps.size(); ++k) addresses.back()[k] += steps[k];
    }
  }
};

}  // namespace meshfuse
