// An entry is a checksum of the rest, its key and its value.
#include "base/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>
#include <vector>

namespace meshfuse {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 16;
constexpr const char* kExtension = ".meshfuse";

std::string digest(std::string_view bytes) {
  return formatted("{:016x}", std::hash<std::string_view>()(bytes));
}

// With its length, so that no key is the start of another.
std::string framed(const std::string& key) { return formatted(" {} {}", key.size(), key); }

bool is_private(const fs::path& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

DiskCache::DiskCache(fs::path folder, int64_t most_bytes)
    : folder_(std::move(folder)), most_bytes_(most_bytes) {
  std::error_code ignored;
  if (fs::create_directories(folder_, ignored))
    fs::permissions(folder_, fs::perms::owner_all, ignored);
}

fs::path DiskCache::path_of(const std::string& key) const {
  return folder_ / (digest(key) + kExtension);
}

std::optional<std::string> DiskCache::find(const std::string& key) const {
  const fs::path path = path_of(key);
  if (!is_private(folder_) || !is_private(path)) return std::nullopt;
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view entry = contents.view();
  const std::string_view rest = entry.substr(std::min(kDigestLength, entry.size()));
  const std::string start = framed(key);
  if (!entry.starts_with(digest(rest)) || !rest.starts_with(start)) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(rest.substr(start.size()));
}

void DiskCache::store(const std::string& key, const std::string& value) {
  if (!is_private(folder_)) return;
  const std::string rest = framed(key) + value;
  const fs::path draft =
      folder_ / formatted("{}.{:08x}{}", digest(key), std::random_device()(), kExtension);
  std::ofstream file(draft, std::ios::binary);
  file << digest(rest) << rest;
  file.close();
  std::error_code error;
  fs::permissions(draft, fs::perms::owner_read | fs::perms::owner_write, error);
  if (file && !error) fs::rename(draft, path_of(key), error);
  if (!file || error) fs::remove(draft, error);
  bytes_left_ -= std::ssize(rest);
  if (bytes_left_ >= 0) return;
  bytes_left_ = most_bytes_ / 16;
  trim();
}

// It leaves room for what is stored before the next time, and files that are not entries.
void DiskCache::trim() const {
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::end(file);
       file.increment(error)) {
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(file->file_size(gone));
    if (!gone && file->path().extension() == kExtension)
      entries.emplace_back(file->last_write_time(gone), bytes, file->path());
  }
  std::sort(entries.rbegin(), entries.rend());
  int64_t room = most_bytes_ - most_bytes_ / 16;
  for (const auto& [time, bytes, path] : entries) {
    room -= bytes;
    if (room < 0) fs::remove(path, error);
  }
}

}  // namespace meshfuse
