#pragma once

#include <map>
#include <variant>

#include "access/matrices.h"
#include "ir/ops/library_nodes.h"
#include "reshard/expansion.h"

namespace meshfuse {

/// How the caller holds a share of an input or output.
struct View {
  std::vector<int64_t> strides;
  /// Elements from the sector boundary below index zero.
  int64_t misalignment = 0;
  /// Whether peers cannot use it.
  bool is_hidden = false;
  /// For an output: whether it is the very tensor that it goes into.
  bool is_its_input = false;
  /// For an output: whether it is written only after all else, from scratch.
  bool is_written_last = false;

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
  /// If it is one of an exchange's chunks that overlap other steps.
  std::optional<Chunk> chunk{};
};

/// One of the two ends of a meeting, between which kernels use the peers' windows.
struct LocalMeeting {
  struct Part {
    ValueId reshard;
    /// What this rank shows.
    BufferId buffer;
    bool is_pulled;
    /// Elements, to and from other ranks.
    int64_t sent = 0, received = 0;
  };

  /// One for each window.
  std::vector<Part> parts;
  /// A bit for each peer's number.
  uint64_t peers = 0;
  bool closes = false;
};

/// A product, transform or custom call, on boxes that its library can take.
struct LocalCall {
  ValueId value;
  std::vector<Piece> operands;
  Piece result;
  /// The values that the operands are views of.
  Stored stored;
};

/// The steps between a Fork and the next Join run on a second stream. They wait only for what
/// precedes their Mark, which is the earliest that no Fork has taken.
enum class StreamStep { Mark, Fork, Join };

struct LocalCombination {
  ValueId reshard;
  Combination combination;
};

/// Attention that no library fuses.
struct LocalAttention {
  int64_t extent(int operand, int dim) const { return operands[operand].dims[dim].span.length; }

  ValueId value;
  std::vector<Piece> operands;
  std::map<AttentionResult, Piece> results;
};

/// One rank's work, in order.
struct LocalProgram {
  using Step = std::variant<LocalCompute, LocalCall, LibraryCalls, LocalExchange, LocalMeeting,
                            LocalCombination, LocalAttention, StreamStep>;

  std::vector<LocalBuffer> buffers;
  std::vector<Step> steps;
};

}  // namespace meshfuse
