#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>

// The host's memory and cores.
namespace meshfuse {

/// Every buffer that meshfuse allocates starts at a multiple of this, as CUDA's do.
inline constexpr int64_t kBufferAlignment = 256;

/// Uninitialized memory.
std::shared_ptr<std::byte> allocate_host(int64_t bytes);

/// For memory that a library or a peer may go on using: what a failure has cut short cannot be
/// withdrawn.
void keep_until_exit(std::shared_ptr<const void> memory);

/// Calls `work(begin, end)` on ranges that cover [0, count), on several threads if the count is
/// more than `grain`.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work);

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// False if it is woken by `stop`.
bool sleep_unless(const std::stop_token& stop, double seconds);

/// For a loop that has been polling for so many seconds. Ranks may outnumber the cores.
void let_others_run(double waited);

/// The grain for loops that do a few nanoseconds of work an item.
inline constexpr int64_t kElementGrain = int64_t{1} << 20;

}  // namespace meshfuse
