#pragma once

#include "base/machine.h"
#include "ir/graph.h"
#include "reshard/route.h"

namespace meshfuse {

/// A value that is a stored tensor, or only rearranges the dimensions of one.
struct TensorView {
  ValueId tensor;
  std::vector<int> dims;

  /// The value, where that tensor lies in `piece`.
  Piece within(const Piece& piece) const;
};

/// What all ranks know of where a reshard starts and ends.
struct ReshardEnds {
  std::optional<TensorView> source, target;
  bool target_is_read;
};

/// In how many chunks a reshard goes, to stay within the machine's limit on scratch memory. It is
/// the same on every rank.
int64_t chunks_of(ValueId reshard, const ReshardEnds& ends, const Graph& graph,
                  const Machine& machine);

}  // namespace meshfuse
