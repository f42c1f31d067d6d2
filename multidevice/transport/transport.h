#pragma once

#include <memory>
#include <vector>

#include "base/check.h"
#include "device/device.h"
#include "transport/group.h"

// Transports move bytes between ranks' device memory, and know nothing of tensors.
namespace meshfuse {

struct Message {
  int peer;
  std::shared_ptr<std::byte> data;
  int64_t bytes;
};

/// One rank's messages in one step: none to itself, none empty, and at most one each way with a
/// peer.
struct Exchange {
  std::vector<Message> sends, receives;
};

/// No call blocks. An exchange follows what is in the device's stream, and precedes what comes
/// after it.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual void start(const Exchange& exchange) = 0;
  /// Moves the latest exchange, or the connection, along. True once the stream may be given more.
  virtual bool poll() = 0;
  /// Throws if work that is already in the stream has failed.
  virtual void check() {}
  /// Gives up whatever is under way. No exchange may follow.
  virtual void abort() {}
};

inline void check_message_size(int sender, int64_t sent, int64_t expected) {
  if (sent == expected) return;
  throw Error(fmt::format(
      "rank {} sends {} bytes where {} are expected: the ranks are not making the same calls",
      sender, sent, expected));
}

/// Where thread ranks leave each other their messages.
struct Mailboxes;
std::shared_ptr<Mailboxes> make_mailboxes();
std::unique_ptr<Transport> make_copy_transport(int rank, Device& device,
                                               std::shared_ptr<Mailboxes> mailboxes);

/// `group` must be an MpiGroup.
std::unique_ptr<Transport> make_mpi_transport(Group& group, Device& device);

/// Collective.
std::unique_ptr<Transport> make_nccl_transport(Group& group, Device& device);

}  // namespace meshfuse
