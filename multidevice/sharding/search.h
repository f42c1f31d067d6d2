#pragma once

#include "base/machine.h"
#include "sharding/rules.h"

namespace meshfuse {

struct Choice {
  Placement placement;
  /// For a value that depends on no input: the layout in which its first user computes it.
  bool is_computed_at_use = false;
  std::string reason{};
  /// Where it would be if no user wished it elsewhere.
  Layout unwished{};
};

/// Chooses a placement for every live op, for the least predicted time of the whole program. Going
/// forward it finds a few placements for each value, with what each costs so far. Going backward it
/// picks one, now that it knows what the value's users need. That is exact where no value has two
/// users. A pinned value may be placed elsewhere, and then moves to its pin.
std::vector<std::optional<Choice>> choose_placements(const Graph& graph, const Machine& machine);

}  // namespace meshfuse
