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
};

}  // namespace meshfuse
