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
  };

  /// Null if there is no room.
  std::shared_ptr<std::byte> allocate(int64_t bytes);
  void add(Block block);
  /// Gives up the blocks of which nothing is in use.
  void trim();
  bool contains(const std::byte* address) const;
  std::vector<Block> blocks() const;
  int64_t bytes() const;

 private:
  void release(std::byte* start, int64_t bytes);
  void mark_free(std::byte* start, int64_t bytes);
  void mark_taken(std::byte* start, int64_t bytes);

  // Tensors may be released on any thread.
  mutable std::mutex mutex_;
  std::map<const std::byte*, Block> blocks_;
  std::map<std::byte*, int64_t> gaps_;
  std::set<std::pair<int64_t, std::byte*>> gaps_by_size_;
};

}  // namespace meshfuse
