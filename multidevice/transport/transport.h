#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/check.h"
#include "base/machine.h"
#include "device/device.h"
#include "transport/group.h"

// Transports move bytes between ranks' device memory, and know nothing of tensors.
namespace meshfuse {

struct Message {
  int peer;
  std::shared_ptr<std::byte> data;
  int64_t bytes;
};

struct Collective {
  CollectiveKind kind;
  /// A group that the transport has joined.
  std::vector<int> ranks;
  /// For a broadcast or a reduce, a position among those.
  int root;
  std::shared_ptr<std::byte> send, receive;
  DType type;
  /// The elements of one rank's block.
  int64_t count;
  /// A reduce op's name.
  std::string op;
  /// What that amounts to for this rank.
  int64_t bytes_received;
};

/// One rank's part in one step. No message is empty or to itself. Those with one peer are matched
/// in order.
struct Exchange {
  std::vector<Message> sends, receives;
  /// Only for a transport that has them.
  std::vector<Collective> collectives{};
  /// That of the call in the ranks' ledgers.
  int tag = 0;
};

/// No call blocks. An exchange follows what is in the device's stream, and precedes what comes
/// after it.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Makes ready for collectives among each group of ranks. Every rank lists as many, and for each
  /// the group that it is in, or none. Collective, and the one call that waits.
  virtual void join(const std::vector<std::vector<int>>& /*groups*/) {}
  virtual void start(Exchange&& exchange) = 0;
  /// Moves the latest exchange along. True once the stream may be given more.
  virtual bool poll() = 0;
  /// Throws if work that is already in the stream has failed.
  virtual void check() {}
  /// Starts to take it down, and moves that along. The second is true once it can be destroyed in
  /// good order. Its group and device may be gone by then.
  virtual void leave() {}
  virtual bool has_left() { return true; }
  /// Gives up whatever is under way. No exchange may follow. With collectives, any thread may call
  /// it.
  virtual void abort() {}
};

/// MPI need not have larger tags.
inline constexpr int kTagModulus = 1 << 15;

/// What a transport can tell of a message that has arrived. With no bytes, the library has only
/// said that it was too long.
struct Arrival {
  int sender, tag;
  std::optional<int64_t> bytes;
};

/// Throws unless it is the one that is expected.
void check_arrival(Group& group, const Arrival& arrival, int tag, int64_t bytes);

/// Ends a transport in good order. Ranks end their worlds in any order, so a thread waits for the
/// others if they are not there yet. The process waits for that thread when it exits.
void see_off(std::unique_ptr<Transport> transport, double timeout_seconds);

/// For a group of threads, and one of MPI's ranks.
std::unique_ptr<Transport> make_copy_transport(Group& group, Device& device);
std::unique_ptr<Transport> make_mpi_transport(Group& group, Device& device);

/// These are collective.
std::unique_ptr<Transport> make_ucx_transport(Group& group, Device& device);
/// With a `parent` of the same ranks it is split from that, which it does not use again.
std::unique_ptr<Transport> make_nccl_transport(Group& group, Device& device,
                                               ncclComm* parent = nullptr);

/// These throw if the library cannot be loaded.
std::string ucx_version();
std::string nccl_version();

}  // namespace meshfuse
