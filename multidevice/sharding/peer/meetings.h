#pragma once

#include "access/frame.h"
#include "base/machine.h"
#include "segment/segment.h"
#include "sharding/tensor_view.h"

// Which kernels do the direct reshards, from facts that all ranks share.

namespace meshfuse {

/// A buffer that each rank shows its peers for one reshard.
struct Window {
  ValueId reshard;
  /// Whether it holds the source, for peers to load. Otherwise they store the target into it.
  bool is_pulled;
  /// For a source that is a tensor in any case. Any other is written for the window.
  std::optional<TensorView> source{};
  /// Where it lies in the exposed scratch, unless it is the caller's tensor.
  int64_t offset = 0;

  bool operator==(const Window&) const = default;
};

struct Meetings {
  /// By phase: the windows that its kernels use, and those that are copied from after them.
  std::vector<std::vector<Window>> during, after;
  /// Where the cuts that windows show lie in the exposed scratch.
  std::map<ValueId, int64_t> cuts;
  /// The most that any rank's takes, however the caller holds its tensors.
  int64_t scratch_bytes = 0;

  bool operator==(const Meetings&) const = default;
};

/// `hidden` has the inputs and outputs that some rank is expected to hold where peers cannot use
/// them. The plan is right in any case.
Meetings plan_meetings(const Graph& graph, const Segments& segments, const Machine& machine,
                       const std::set<ValueId>& hidden);

/// The value that a window holds.
ValueId shown_value(const Window& window, const Graph& graph);

/// How every rank stores its share in a window, so that peers need not be told.
Piece exposed_piece(const Frame& frame, ValueId value, BufferId buffer);

}  // namespace meshfuse
