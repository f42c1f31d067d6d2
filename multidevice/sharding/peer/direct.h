#pragma once

#include "base/machine.h"
#include "ir/graph.h"

// A direct reshard is one that kernels do themselves, in each other's memory.

namespace meshfuse {

/// Whether a value would go from one layout to the other so. All ranks agree.
bool is_direct(const Layout& from, const Node& to, const Machine& machine);
/// False for any other op than a reshard.
bool is_direct(ValueId id, const Graph& graph, const Machine& machine);

/// Makes a large direct all-reduce a reduce-scatter and an all-gather. A small one stays as it is:
/// every rank reads every addend, and so waits only once.
Graph split_all_reduces(const Graph& graph, const Machine& machine);

/// Where senders would take turns within each sector, has a large move arrive with that dimension
/// outermost. The receiver then transposes it.
Graph lengthen_runs(const Graph& graph, const Machine& machine);

/// Whether a move's senders would each write part of many sectors, or of every cache line. Memory
/// takes as long for part of a sector as for ten whole ones, unless the rest follows while it is in
/// cache.
bool shares_sectors(ValueId reshard, const Graph& graph);

}  // namespace meshfuse
