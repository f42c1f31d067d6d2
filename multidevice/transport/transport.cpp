#include "transport/transport.h"

#include <future>

namespace meshfuse {

void check_arrival(Group& group, const Arrival& arrival, int tag, int64_t bytes) {
  if (arrival.tag % kTagModulus != tag % kTagModulus)
    throw UsageError(group.ledger().clash(group.rank(), tag, arrival.sender,
                                          arrival.tag % kTagModulus, kTagModulus));
  if (arrival.bytes == bytes) return;
  throw UsageError(formatted(
      "rank {} sends {} bytes where {} are expected: the ranks are not making the same calls",
      arrival.sender, arrival.bytes ? std::to_string(*arrival.bytes) : "more", bytes));
}

void see_off(std::unique_ptr<Transport> transport, double timeout_seconds) {
  constexpr double kUsualSeconds = 0.5;
  static std::mutex mutex;
  static std::vector<std::future<void>> leaving;
  transport->leave();
  if (happens_within(kUsualSeconds, [&] { return transport->has_left(); })) return;
  const std::lock_guard guard(mutex);
  std::erase_if(leaving, [](const auto& each) {
    return each.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  leaving.push_back(
      std::async(std::launch::async, [timeout_seconds, own = std::move(transport)]() mutable {
        const std::unique_ptr<Transport> ends_here = std::move(own);
        happens_within(timeout_seconds, [&] { return ends_here->has_left(); });
      }));
}

}  // namespace meshfuse
