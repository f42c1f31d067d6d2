#include "transport/group.h"

#include <chrono>

#include "base/check.h"
#include "base/host.h"

namespace meshfuse {

constexpr int kEagerPolls = 32;

std::string encode_error(const std::exception& error, std::string_view prefix) {
  return fmt::format("{}{}{}", dynamic_cast<const UsageError*>(&error) != nullptr ? 'U' : 'E',
                     prefix, error.what());
}

void throw_encoded(const std::string& error) {
  if (error[0] == 'U') throw UsageError(error.substr(1));
  throw Error(error.substr(1));
}

void Group::wait_until(const std::function<bool()>& done, std::string_view what) {
  throw_if_failed(/*listen=*/false);
  // A short wait is over before looking for news would be.
  for (int poll = 0; poll < kEagerPolls; ++poll) {
    if (done()) return;
  }
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    // A rank that finishes its part and then fails must not take that part's result from others.
    if (std::optional<std::string> error = announced()) {
      failure_ = std::move(error);
      if (done()) return;
      throw_encoded(*failure_);
    }
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (waited.count() > timeout_seconds_) {
      on_timeout();
      fail(Error(fmt::format("gave up after {} s of waiting for {}", timeout_seconds_, what)));
      throw_if_failed(/*listen=*/false);
    }
    let_others_run(waited.count());
  }
}

void Group::fail(const std::exception& reason) {
  if (failure_) return;
  failure_ = encode_error(reason, size_ > 1 ? fmt::format("rank {}: ", rank_) : "");
  announce(*failure_);
}

bool Group::has_failed(bool listen) {
  if (listen && !failure_) failure_ = announced();
  return failure_.has_value();
}

void Group::throw_if_failed(bool listen) {
  if (has_failed(listen)) throw_encoded(*failure_);
}

}  // namespace meshfuse
