#pragma once

#include <atomic>

#include "transport/transport.h"

namespace meshfuse {

/// What the ranks of a world share when they are threads.
struct Commons {
  explicit Commons(int ranks) : devices(ranks), places(ranks) {}

  std::shared_ptr<Mailboxes> mailboxes = make_mailboxes();
  /// By rank. A rank's memory must outlast its peers' kernels.
  std::vector<std::shared_ptr<Device>> devices;
  std::vector<std::shared_ptr<std::byte>> places;
  std::atomic<int64_t> arrivals_at_gates = 0;
  /// Those of duplicates, whose devices must not end while threads are running.
  std::vector<std::shared_ptr<Commons>> others;
};

}  // namespace meshfuse
