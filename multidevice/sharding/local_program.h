#pragma once

#include <variant>

#include "access/matrices.h"
#include "reshard/expansion.h"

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

/// One step of communication.
struct LocalExchange {
  struct Part {
    ValueId reshard;
    Messages messages;
    /// If the transport is to run this, the messages only say what that amounts to.
    std::optional<LocalCollective> collective{};
  };

  std::vector<Part> parts;
  /// Whether it is a further round of the collective before.
  bool continues = false;
};

struct LocalCombination {
  ValueId reshard;
  Combination combination;
};

/// One rank's work, in order.
struct LocalProgram {
  std::vector<LocalBuffer> buffers;
  std::vector<std::variant<LocalCompute, LocalProduct, LocalExchange, LocalCombination>> steps;
};

}  // namespace meshfuse
