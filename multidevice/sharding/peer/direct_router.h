#pragma once

#include <span>

#include "reshard/intersection.h"
#include "sharding/memory.h"
#include "sharding/peer/meetings.h"

namespace meshfuse {

/// Points one rank's pieces at its peers' windows.
class DirectRouter {
 public:
  DirectRouter(const Meetings& meetings, const Machine& machine, int rank, LocalMemory& memory);

  bool takes(ValueId reshard) const { return windows_.contains(reshard); }
  /// Call it once the source's tensor, if it has one, has a place.
  Route route(ValueId reshard);
  /// Adds the tasks within a meeting that has these windows, if there are any.
  void compute(std::span<const Window> windows, std::vector<Task> tasks);

 private:
  struct Side {
    const Window* window;
    // What the rank shows, and the buffer that stands for what its peers do.
    Piece own{};
    BufferId theirs = 0;
    bool needs_filling = false;
    uint64_t peers = 0;
    LocalMeeting::Part part{};
  };

  Route push(Side& side, const RankTransfers& transfers);
  Storage pull(Side& side, const RankTransfers& transfers);
  Storage pull_addends(Side& side);
  Piece at_peers(Side& side, const std::vector<int>& ranks);
  void note_transfers(Side& side, const RankTransfers& transfers) const;

  const Islands* islands_;
  int rank_;
  LocalMemory& memory_;
  const Graph& graph_;
  std::map<ValueId, Side> windows_;
  std::map<int, Frame> frames_;
};

}  // namespace meshfuse
