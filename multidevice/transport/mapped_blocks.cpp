#include "transport/mapped_blocks.h"

#include <algorithm>
#include <set>

#include "base/check.h"

namespace meshfuse {
namespace {

constexpr int64_t kRowBytes = kMostPeers * sizeof(int64_t);

struct Mapping {
  int64_t owner, row, address;
};

}  // namespace

std::vector<MappedBlocks::Change> MappedBlocks::note_changes(std::vector<Own>& given_up) {
  std::vector<Change> changes;
  if (peers_.empty()) return changes;
  device_.arena().trim_and_share();
  std::set<int64_t> rows;
  std::erase_if(own_, [&](const auto& entry) {
    rows.insert(entry.second.row);
    if (device_.arena().contains(entry.first)) return false;
    changes.push_back({given_up.emplace_back(entry.second).row, 0, {}});
    return true;
  });
  int64_t row = 0;
  for (const Arena::Block& block : device_.arena().blocks()) {
    if (own_.contains(block.memory.get())) continue;
    while (!rows.insert(row).second) ++row;
    MF_USER_CHECK(row < kTableBytes / kRowBytes, "peers can map {} blocks of memory at most", row);
    own_.emplace(block.memory.get(), Own{block, row});
    Change& change = changes.emplace_back(Change{row, block.bytes, {}});
    device_.handle_of(block.memory).copy(change.handle, sizeof change.handle);
  }
  return changes;
}

void MappedBlocks::update(const std::function<void()>& synchronize) {
  // These must outlive the peers' mappings.
  std::vector<Own> given_up;
  const std::vector<std::vector<Change>> changes = group_.all_gather_of(note_changes(given_up));
  if (std::ranges::all_of(changes, &std::vector<Change>::empty)) return;
  // Earlier kernels may still use what is to be unmapped.
  synchronize();
  std::vector<Mapping> mappings;
  for (const int peer : peers_) {
    for (const Change& change : peer == group_.rank() ? std::vector<Change>() : changes[peer]) {
      others_.erase({peer, change.row});
      if (change.bytes == 0) continue;
      const auto& memory = others_[{peer, change.row}] =
          device_.map({change.handle, sizeof change.handle}, change.bytes);
      mappings.push_back({peer, change.row, reinterpret_cast<intptr_t>(memory.get())});
    }
  }
  const std::vector<std::vector<Mapping>> all = group_.all_gather_of(mappings);
  for (const auto& [start, own] : own_) {
    const int64_t row = own.row;
    if (!contains(changes[group_.rank()], row, &Change::row)) continue;
    int64_t shifts[kMostPeers] = {};
    for (size_t number = 0; number < peers_.size(); ++number) {
      for (const Mapping& mapping : all[peers_[number]]) {
        if (mapping.owner == group_.rank() && mapping.row == row)
          shifts[number] = mapping.address - reinterpret_cast<intptr_t>(start);
      }
    }
    device_.copy(table_ + row * kRowBytes, reinterpret_cast<std::byte*>(shifts), kRowBytes);
  }
}

const int64_t* MappedBlocks::shifts_for(const std::byte* address) const {
  const auto after = own_.upper_bound(address);
  if (after == own_.begin()) return nullptr;
  const auto& [start, own] = *std::prev(after);
  return address < start + own.block.bytes
             ? reinterpret_cast<const int64_t*>(table_ + own.row * kRowBytes)
             : nullptr;
}

}  // namespace meshfuse
