#include "reshard/expansion.h"

#include <algorithm>

#include "base/gpu.h"

namespace meshfuse {
namespace {

// Shorter rounds would be bound by latency.
constexpr int64_t kLeastRoundBytes = 1 << 18;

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
    messages.send(own, ranks[member]);
    messages.receive(block, ranks[member]);
  }
  return messages;
}

LocalMessage part_of(LocalMessage message, Chunk chunk, DType type) {
  // Each part starts on a sector if the whole does.
  const int64_t each =
      round_up(ceil_div(message.elements, chunk.count), kSectorBytes / size_of(type));
  message.address += chunk.index * each;
  message.elements = std::clamp<int64_t>(message.elements - chunk.index * each, 0, each);
  return message;
}

// Each member is sent its block, and combines what it receives into `result`.
Round combined(const std::vector<LocalMessage>& blocks, const LocalMessage& result,
               const std::vector<int>& ranks, Mailbag& addends) {
  Round round;
  addends.clear();
  for (size_t member = 0; member < ranks.size(); ++member) {
    round.messages.send(blocks[member], ranks[member]);
    if (result.elements > 0)
      round.messages.receive(addends.reserve(result.elements), ranks[member]);
  }
  const std::vector<LocalMessage>& received = round.messages.receives;
  if (!received.empty())
    round.combination = {received[0], std::ssize(ranks), received[1].address - received[0].address,
                         result};
  return round;
}

}  // namespace

std::vector<Round> expand(const LocalCollective& collective, DType type, int rank,
                          Mailbag& addends) {
  const auto& [kind, ranks, counts, send, receive] = collective;
  if (kind == CollectiveKind::AllGather || kind == CollectiveKind::Broadcast)
    return {{shared_out(send, blocks_of(receive, counts), ranks, rank)}};
  const int64_t members = std::ssize(ranks);
  if (kind == CollectiveKind::AllReduce) {
    std::vector<LocalMessage> blocks;
    std::vector<LocalMessage> slices;
    for (int64_t member = 0; member < members; ++member) {
      blocks.push_back(part_of(send, {member, members}, type));
      slices.push_back(part_of(receive, {member, members}, type));
    }
    const LocalMessage own = slices[position_of(ranks, rank)];
    return {combined(blocks, own, ranks, addends), {shared_out(own, slices, ranks, rank)}};
  }
  const int64_t largest = std::ranges::max(counts);
  const int64_t count =
      ceil_div(members * largest, std::max(largest, kLeastRoundBytes / size_of(type)));
  std::vector<Round> rounds;
  for (Chunk chunk = {0, count}; chunk.index < count; ++chunk.index) {
    std::vector<LocalMessage> blocks = blocks_of(send, counts);
    for (LocalMessage& block : blocks) block = part_of(block, chunk, type);
    rounds.push_back(combined(blocks, part_of(receive, chunk, type), ranks, addends));
  }
  return rounds;
}

Messages all_messages_of(const LocalCollective& collective, DType type, int rank) {
  std::vector<LocalBuffer> unused;
  Mailbag addends(unused, type);
  Messages all;
  for (const auto& [messages, combination] : expand(collective, type, rank, addends)) {
    all.sends.append_range(messages.sends);
    all.receives.append_range(messages.receives);
  }
  return all;
}

}  // namespace meshfuse
