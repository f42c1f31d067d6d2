#pragma once

#include "reshard/route.h"

// A collective as messages, for a transport or a type that has no algorithm for it.
namespace meshfuse {

/// What a rank does with the addends that it has received, which lie one after another.
struct Combination {
  LocalMessage first_addend;
  int64_t count, pitch;
  LocalMessage result;
};

/// One step of messages, and what follows it.
struct Round {
  Messages messages;
  std::optional<Combination> combination{};
};

/// In a reduction each rank combines one slice of what its group holds, in the group's order. An
/// all-reduce then shares the slices. Any other takes as many rounds as keep a large one's addends
/// no larger than its result.
std::vector<Round> expand(const LocalCollective& collective, DType type, int rank,
                          Mailbag& addends);

/// Those of all rounds, for counting what a collective moves.
Messages all_messages_of(const LocalCollective& collective, DType type, int rank);

}  // namespace meshfuse
