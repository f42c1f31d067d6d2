#include "transport/watchdog.h"

#include "base/check.h"

namespace meshfuse {

Watchdog::Watchdog(double seconds, std::function<void()> end_work)
    : seconds_(seconds),
      thread_([this, end_work = std::move(end_work)](const std::stop_token& stop) {
        constexpr double kSecondsBetweenLooks = 0.1;
        try {
          while (sleep_unless(stop, kSecondsBetweenLooks)) {
            if (is_late()) return end_work();
          }
        } catch (const std::exception& error) {
          notice(error.what());
        }
      }) {}

void Watchdog::forget_finished() {
  for (; !has_acted_ && !work_.empty() && work_.front().first->reached(); work_.pop_front())
    since_progress_ = {};
}

bool Watchdog::is_late() {
  const std::lock_guard guard(mutex_);
  forget_finished();
  return has_acted_ = !work_.empty() && since_progress_.seconds() > seconds_;
}

void Watchdog::follow(std::shared_ptr<Event> end, const std::string& name) {
  const std::lock_guard guard(mutex_);
  if (work_.empty()) since_progress_ = {};
  work_.emplace_back(std::move(end), name);
}

size_t Watchdog::count_unfinished() {
  const std::lock_guard guard(mutex_);
  forget_finished();
  return work_.size();
}

std::optional<std::string> Watchdog::oldest() {
  const std::lock_guard guard(mutex_);
  forget_finished();
  return work_.empty() ? std::nullopt : std::optional(work_.front().second);
}

}  // namespace meshfuse
