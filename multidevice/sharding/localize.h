#pragma once

#include <variant>
#include <vector>

#include "access/body.h"
#include "reshard/route.h"
#include "segment/segment.h"

namespace meshfuse {

/// How the caller holds a share of an input or output.
struct View {
  std::vector<int64_t> strides;
  /// Elements from the sector boundary below index zero.
  int64_t misalignment = 0;

  auto operator<=>(const View&) const = default;
};

/// Tasks that need nothing from each other.
struct LocalCompute {
  std::vector<Task> tasks;
  Stored stored;
};

struct LocalExchange {
  ValueId reshard;
  Messages messages;
};

struct LocalCombination {
  ValueId reshard;
  Combination combination;
};

/// One rank's work, in order.
struct LocalProgram {
  std::vector<LocalBuffer> buffers;
  std::vector<std::variant<LocalCompute, LocalExchange, LocalCombination>> steps;
};

/// Works out a rank's sizes, where each value lies, and which messages need packing and
/// unpacking. Nothing that it decides changes what other ranks send or receive. `views` has the
/// inputs and then the outputs, and they become the first buffers. The rest are scratch.
LocalProgram localize(const Frame& frame, const Segments& segments, int rank,
                      const std::vector<View>& views);

}  // namespace meshfuse
