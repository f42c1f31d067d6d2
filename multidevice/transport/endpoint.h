#pragma once

#include <functional>

#include "base/machine.h"
#include "meshfuse/world.h"
#include "transport/peers.h"
#include "transport/watchdog.h"

namespace meshfuse {

/// A rank's group, device and transport. Every wait has the group's deadline, and a failure in one
/// reaches all ranks.
class Endpoint {
 public:
  /// Chooses the device and transport, alike on all ranks. Collective.
  Endpoint(std::unique_ptr<Group> group, const WorldOptions& options);
  ~Endpoint();

  Group& group() const { return *group_; }
  Device& device() const { return *device_; }
  std::string transport_name() const { return is_peer_ ? "peer" : messenger_; }
  /// The transport of messages, which on `peer` serves where that cannot.
  const std::string& messenger() const { return messenger_; }
  /// Null unless the transport is `peer`, and there are several ranks.
  Peers* peers() const { return peers_.get(); }
  /// See Islands.
  void limit_peers(int64_t most_moved, int64_t most_reduced);
  const Machine& machine() const { return machine_; }
  int host_count() const { return host_count_; }
  int device_count() const { return device_count_; }
  bool ranks_are_threads() const { return group_->commons() != nullptr; }
  int64_t bytes_received() const { return bytes_received_; }
  void count_received(int64_t bytes) { bytes_received_ += bytes; }

  /// Sets the transport up, the first time, and has it join groups as Transport::join does.
  /// Collective.
  void connect(const std::vector<std::vector<int>>& groups = {});
  /// Takes it down, once all ranks' work is done. Collective.
  void disconnect();
  /// Its kernels then wait in one block, so that those of another world always find room.
  void share_gpu_with_other_worlds();

  /// Notes a collective call, by its tag in the ledger.
  void enter(int tag);
  /// Needs a connection. A message to this rank itself is copied.
  void exchange(Exchange exchange, const std::string& what);
  void synchronize();
  std::vector<std::string> all_gather(const std::string& bytes);
  /// See World::agree.
  void agree(const std::function<void()>& action);
  void fail(const std::exception& reason);

  /// Runs `action`, and fails the whole world if it throws.
  template <class Action>
  auto or_fail(Action&& action) {
    try {
      group_->throw_if_failed(/*listen=*/false);
      return action();
    } catch (const std::exception& error) {
      fail(error);
      throw;
    }
  }

 private:
  void choose_device(const WorldOptions& options);
  std::unique_ptr<Transport> make_transport() const;
  void choose_messenger(const std::string& asked, std::string against_nccl);
  void find_peers(bool is_required);
  void wait_for_stream();
  void follow(const Exchange& exchange);
  void wait_for_device(const std::function<bool()>& done);
  void check_watchdog();
  void explain_loss(const Error& error, const std::string& what);

  std::unique_ptr<Group> group_;
  std::shared_ptr<Device> device_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Peers> peers_;
  std::string messenger_;
  bool is_peer_ = false;
  Machine machine_;
  int host_count_ = 1;
  int device_count_ = 1;
  int64_t bytes_received_ = 0;
  // For NCCL, whose kernels have no deadline.
  std::optional<Watchdog> watchdog_;
  bool is_over_ = false;
  // Whether all ranks have the error of the latest call.
  bool all_know_ = false;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace meshfuse
