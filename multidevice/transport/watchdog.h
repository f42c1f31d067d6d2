#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>

#include "base/host.h"
#include "device/device.h"

namespace meshfuse {

/// Follows work in a stream that waits for other ranks with no deadline of its own. Many calls of
/// the driver wait for such work, so a thread of its own acts if the oldest outlasts the deadline.
class Watchdog {
 public:
  Watchdog(double seconds, std::function<void()> end_work);

  void follow(std::shared_ptr<Event> end, const std::string& name);
  size_t count_unfinished();
  /// The name of the oldest that has not ended, or that was late.
  std::optional<std::string> oldest();
  bool has_acted() const { return has_acted_; }

 private:
  void forget_finished();
  bool is_late();

  double seconds_;
  std::mutex mutex_;
  std::deque<std::pair<std::shared_ptr<Event>, std::string>> work_;
  Stopwatch since_progress_;
  std::atomic<bool> has_acted_ = false;
  std::jthread thread_;
};

}  // namespace meshfuse
