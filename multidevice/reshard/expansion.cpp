#include "reshard/expansion.h"

#include "base/gpu.h"

namespace meshfuse {
namespace {

void add(std::vector<LocalMessage>& messages, LocalMessage message, int peer) {
  message.peer = peer;
  if (message.elements > 0) messages.push_back(message);
}

std::vector<LocalMessage> blocks_of(LocalMessage whole, const std::vector<int64_t>& counts) {
  std::vector<LocalMessage> blocks;
  for (const int64_t count : counts) {
    blocks.push_back({0, whole.buffer, whole.address, whole.elements == 0 ? 0 : count});
    whole.address += count;
  }
  return blocks;
}

// Every rank sends its block to every other. A broadcast has one block.
Messages shared_out(const LocalMessage& own, const std::vector<LocalMessage>& blocks,
                    const std::vector<int>& ranks, int rank) {
  Messages messages;
  for (size_t member = 0; member < ranks.size(); ++member) {
    const LocalMessage block = member < blocks.size() ? blocks[member] : LocalMessage();
    const bool is_there =
        block.elements == 0 || (block.buffer == own.buffer && block.address == own.address);
    if (ranks[member] == rank && is_there) continue;
    add(messages.sends, own, ranks[member]);
    add(messages.receives, block, ranks[member]);
  }
  return messages;
}

}  // namespace

Expansion expand(const LocalCollective& collective, DType type, int rank, Mailbag& addends) {
  const auto& [kind, ranks, given_counts, send, receive] = collective;
  if (kind == CollectiveKind::AllGather || kind == CollectiveKind::Broadcast)
    return {shared_out(send, blocks_of(receive, given_counts), ranks, rank)};

  Expansion expansion;
  std::vector<int64_t> counts = given_counts;
  LocalMessage result = receive;
  if (kind == CollectiveKind::AllReduce) {
    // Each slice starts on a sector if the whole does.
    const int64_t each =
        round_up(ceil_div(send.elements, std::ssize(ranks)), kSectorBytes / size_of(type));
    counts.clear();
    for (const int slice : sequence(ranks.size()))
      counts.push_back(std::clamp<int64_t>(send.elements - slice * each, 0, each));
    const std::vector<LocalMessage> slices = blocks_of(receive, counts);
    result = slices[std::find(ranks.begin(), ranks.end(), rank) - ranks.begin()];
    expansion.results = shared_out(result, slices, ranks, rank);
  }
  const std::vector<LocalMessage> sent = blocks_of(send, counts);
  std::vector<LocalMessage>& received = expansion.messages.receives;
  for (size_t member = 0; member < ranks.size(); ++member) {
    add(expansion.messages.sends, sent[member], ranks[member]);
    if (result.elements > 0) add(received, addends.reserve(result.elements), ranks[member]);
  }
  if (!received.empty())
    expansion.combination = {received[0], std::ssize(ranks),
                             received[1].address - received[0].address, result};
  return expansion;
}

Messages all_messages_of(const LocalCollective& collective, DType type, int rank) {
  std::vector<LocalBuffer> unused;
  Mailbag addends(unused, type);
  auto [messages, combination, results] = expand(collective, type, rank, addends);
  messages.sends.insert(messages.sends.end(), results.sends.begin(), results.sends.end());
  messages.receives.insert(messages.receives.end(), results.receives.begin(),
                           results.receives.end());
  return messages;
}

}  // namespace meshfuse
