#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

namespace meshfuse {

/// Deals out blocks of a device's memory, and takes back what is released. One rank's work is in
/// one order, so what it releases may be dealt again at once.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  struct Block {
    std::shared_ptr<std::byte> memory;
    int64_t bytes;
    /// Whether other processes have mapped it.
    bool is_shared = false;
  };

  /// Null if there is no room.
  std::shared_ptr<std::byte> allocate(int64_t bytes);
  void add(Block block);
  /// Gives up the blocks of which nothing is in use, and that are not shared.
  void trim();
  /// Marks all blocks as shared. A new one cannot be shared at once, so it keeps idle ones too: the
  /// largest, and as many bytes again as the others have.
  void trim_and_share();
  bool contains(const std::byte* address) const;
  std::vector<Block> blocks() const;
  int64_t bytes() const;

 private:
  void release(std::byte* start, int64_t bytes);
  bool is_idle(const Block& block) const;
  void remove(const Block& block);
  void mark_free(std::byte* start, int64_t bytes);
  void mark_taken(std::byte* start, int64_t bytes);

  // Tensors may be released on any thread.
  mutable std::mutex mutex_;
  std::map<const std::byte*, Block> blocks_;
  std::map<std::byte*, int64_t> gaps_;
  std::set<std::pair<int64_t, std::byte*>> gaps_by_size_;
};

}  // namespace meshfuse
