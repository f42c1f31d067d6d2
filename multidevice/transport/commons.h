#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "transport/transport.h"

namespace meshfuse {

/// A message of the `copy` transport.
struct Letter {
  Message message;
  int tag;
  std::shared_ptr<Event> ready;
  /// Set by the receiver: after it, the sender may reuse its buffer.
  std::shared_ptr<Event> copied{};
};

/// What the ranks of a world share when they are threads.
struct Commons {
  explicit Commons(int ranks) : devices(ranks), places(ranks) {}

  std::mutex letters_mutex;
  /// By sender and receiver.
  std::map<std::pair<int, int>, std::deque<std::shared_ptr<Letter>>> letters;
  /// By rank. A rank's memory must outlast its peers' kernels.
  std::vector<std::shared_ptr<Device>> devices;
  std::vector<std::shared_ptr<std::byte>> places;
  std::atomic<int64_t> arrivals_at_gates = 0;
};

}  // namespace meshfuse
