#include "base/host.h"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <future>
#include <thread>
#include <vector>

#include "base/integer.h"

namespace meshfuse {

std::shared_ptr<std::byte> allocate_host(int64_t bytes) {
  void* memory =
      std::aligned_alloc(kBufferAlignment, round_up(std::max<int64_t>(bytes, 1), kBufferAlignment));
  if (memory == nullptr) throw Error(formatted("cannot allocate {} bytes of host memory", bytes));
  return {static_cast<std::byte*>(memory), std::free};
}

void keep_until_exit(std::shared_ptr<const void> memory) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<std::shared_ptr<const void>>;
  const std::lock_guard guard(mutex);
  kept->push_back(std::move(memory));
}

bool sleep_unless(const std::stop_token& stop, double seconds) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<double>(seconds),
                                         [] { return false; });
  return !stop.stop_requested();
}

void let_others_run(double waited) {
  if (waited < 0.02) return std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::microseconds(100));
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  if (count == 0) return;
  if (count <= grain) return work(0, count);
  const int64_t cores = std::max(1U, std::thread::hardware_concurrency());
  const int64_t share = std::max(grain, ceil_div(count, cores));
  std::vector<std::future<void>> helpers;
  for (int64_t begin = share; begin < count; begin += share) {
    helpers.push_back(std::async(std::launch::async, work, begin, std::min(count, begin + share)));
  }
  work(0, share);
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace meshfuse
