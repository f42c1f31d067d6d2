#pragma once

#include <map>

#include "device/device.h"
#include "transport/group.h"

namespace meshfuse {

/// Which blocks of a process's arena its peers have mapped, and its own mappings of theirs.
class MappedBlocks {
 public:
  /// The device memory that this takes for telling kernels where peers see each block.
  static constexpr int64_t kTableBytes = 1 << 20;

  /// `peers` has a rank for each peer number.
  MappedBlocks(Group& group, Device& device, std::vector<int> peers, std::byte* table)
      : group_(group), device_(device), peers_(std::move(peers)), table_(table) {}

  /// Has the peers map new blocks, and unmap those that the arena has given up. Collective.
  void update(const std::function<void()>& synchronize);
  /// For an address in a mapped block, Meeting::Window's shifts; else null.
  const int64_t* shifts_for(const std::byte* address) const;
  void unmap_others() { others_.clear(); }

 private:
  struct Own {
    Arena::Block block;
    int64_t row;
  };
  struct Change {
    int64_t row;
    // 0 for a block that is given up.
    int64_t bytes;
    char handle[112];
  };

  std::vector<Change> note_changes(std::vector<Own>& given_up);

  Group& group_;
  Device& device_;
  std::vector<int> peers_;
  std::byte* table_;
  std::map<const std::byte*, Own> own_;
  // By rank and row.
  std::map<std::pair<int, int64_t>, std::shared_ptr<std::byte>> others_;
};

}  // namespace meshfuse
