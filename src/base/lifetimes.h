#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace meshfuse {

/// Memory that is needed from one step to another, both included.
struct Lifetime {
  int64_t bytes;
  size_t first, last;
};

struct Placed {
  /// For each lifetime.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Gives each the first gap that is free for all its steps.
Placed place_by_lifetime(const std::vector<Lifetime>& lifetimes);

}  // namespace meshfuse
