#pragma once

#include "base/machine.h"
#include "ir/graph.h"
#include "reshard/route.h"
#include "sharding/overwrites.h"
#include "sharding/tensor_view.h"

namespace meshfuse {

/// What all ranks know of where a reshard starts and ends.
struct ReshardEnds {
  std::optional<TensorView> source, target;
  bool target_is_read;
  std::optional<Overwrite> overwrite;
};

/// In how many chunks a reshard goes, to stay within the machine's limit on scratch memory. It is
/// the same on every rank.
int64_t chunks_of(ValueId reshard, const ReshardEnds& ends, const Graph& graph,
                  const Machine& machine);

}  // namespace meshfuse
