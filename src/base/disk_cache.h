#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>

namespace meshfuse {

/// Values by key, in a folder that many threads and processes may use at once. Trouble with the
/// folder only makes it miss. It is not used if another user could have written to it.
class DiskCache {
 public:
  /// With an empty path it keeps nothing.
  DiskCache(std::filesystem::path folder, int64_t most_bytes);

  std::optional<std::string> find(const std::string& key) const;
  /// The entries that were used least recently make room.
  void store(const std::string& key, const std::string& value);

 private:
  std::filesystem::path path_of(const std::string& key) const;
  void trim() const;

  std::filesystem::path folder_;
  int64_t most_bytes_;
  // Until the folder is measured again.
  std::atomic<int64_t> bytes_left_ = 0;
};

}  // namespace meshfuse
