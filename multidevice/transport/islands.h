#pragma once

#include <string>

#include "base/machine.h"

namespace meshfuse {

/// What one rank found when it tried to map the memory of the others on its host.
struct Reach {
  /// In rising order, its own among them.
  std::vector<int> ranks;
  /// Why there are no more.
  std::string reason;
};

/// Each rank joins the first island of its host with all of whose ranks it can share memory both
/// ways. If two cannot, `problem` says which.
Islands form_islands(const Machine& machine, const std::vector<Reach>& reaches,
                     std::string& problem);

/// The ranks of one rank's island.
std::vector<int> island_of(int rank, const Islands& islands);

}  // namespace meshfuse
