#pragma once

#include "access/addresses.h"

namespace meshfuse {

/// A storage as a load sees it from the iteration space.
struct Shifted {
  /// For each dimension its variable, or zero.
  Index index;
  /// Piece for piece. Those at the ends go on to the ends of the space, where the load's conditions
  /// keep it from reading.
  Storage storage;
};

/// None unless each entry of the index is a variable of its own plus a constant.
std::optional<Shifted> shifted_to(const Index& variables, const std::vector<Span>& window,
                                  const Index& index, const Conditions& conditions,
                                  const Storage& storage);

}  // namespace meshfuse
