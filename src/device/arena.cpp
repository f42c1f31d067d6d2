#include "device/arena.h"

#include <algorithm>

#include "base/host.h"
#include "base/integer.h"

namespace meshfuse {

std::shared_ptr<std::byte> Arena::allocate(int64_t bytes) {
  bytes = round_up(std::max<int64_t>(bytes, 1), kBufferAlignment);
  std::unique_lock lock(mutex_);
  const auto best = gaps_by_size_.lower_bound({bytes, nullptr});
  if (best == gaps_by_size_.end()) return nullptr;
  const auto [size, start] = *best;
  mark_taken(start, size);
  if (size > bytes) mark_free(start + bytes, size - bytes);
  lock.unlock();
  return {start, [arena = shared_from_this(), bytes](std::byte* at) { arena->release(at, bytes); }};
}

// Gaps join unless a block starts between them.
void Arena::release(std::byte* start, int64_t bytes) {
  const std::lock_guard guard(mutex_);
  if (const auto after = gaps_.find(start + bytes);
      after != gaps_.end() && !blocks_.contains(after->first)) {
    bytes += after->second;
    mark_taken(after->first, after->second);
  }
  if (auto before = gaps_.lower_bound(start); before != gaps_.begin() && !blocks_.contains(start)) {
    if (const auto [at, size] = *--before; at + size == start) {
      mark_taken(start = at, size);
      bytes += size;
    }
  }
  mark_free(start, bytes);
}

void Arena::mark_free(std::byte* start, int64_t bytes) {
  gaps_.emplace(start, bytes);
  gaps_by_size_.emplace(bytes, start);
}

void Arena::mark_taken(std::byte* start, int64_t bytes) {
  gaps_.erase(start);
  gaps_by_size_.erase({bytes, start});
}

void Arena::add(Block block) {
  const std::lock_guard guard(mutex_);
  std::byte* const start = block.memory.get();
  mark_free(start, block.bytes);
  blocks_.emplace(start, std::move(block));
}

bool Arena::is_idle(const Block& block) const {
  return gaps_by_size_.contains({block.bytes, block.memory.get()});
}

void Arena::remove(const Block& block) {
  mark_taken(block.memory.get(), block.bytes);
  blocks_.erase(block.memory.get());
}

void Arena::trim() {
  const std::vector<Block> all = blocks();
  const std::lock_guard guard(mutex_);
  for (const Block& block : all) {
    if (!block.is_shared && is_idle(block)) remove(block);
  }
}

void Arena::trim_and_share() {
  std::vector<Block> all = blocks();
  std::ranges::sort(all, std::greater(), &Block::bytes);
  const std::lock_guard guard(mutex_);
  int64_t room = 0;
  for (const Block& block : all) {
    blocks_.at(block.memory.get()).is_shared = true;
    room += is_idle(block) ? 0 : block.bytes;
  }
  std::erase_if(all, [&](const Block& block) { return !is_idle(block); });
  for (size_t k = 1; k < all.size(); ++k) {
    all[k].bytes <= room ? void(room -= all[k].bytes) : remove(all[k]);
  }
}

bool Arena::contains(const std::byte* address) const {
  const std::lock_guard guard(mutex_);
  auto block = blocks_.upper_bound(address);
  if (block == blocks_.begin()) return false;
  --block;
  return address < block->first + block->second.bytes;
}

std::vector<Arena::Block> Arena::blocks() const {
  const std::lock_guard guard(mutex_);
  return mapped(blocks_, [&](const auto& entry) { return entry.second; });
}

int64_t Arena::bytes() const { return sum_of(blocks(), &Block::bytes); }

}  // namespace meshfuse
