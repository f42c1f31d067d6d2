#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "transport/endpoint.h"

namespace meshfuse {

/// What the programs on one rank of a world share.
struct WorldState {
  WorldState(std::unique_ptr<Group> group, const WorldOptions& asked)
      : options(asked),
        endpoint(std::move(group), options),
        doubts_peers(options.transport == "auto" && endpoint.messenger() == "nccl") {}

  /// Memory that grows to the most that has been asked of it. Calls follow each other, so they can
  /// share it.
  struct Scratch {
    const std::shared_ptr<std::byte>& at_least(int64_t wanted, Device& device);

    bool is_for_peers = false;
    std::shared_ptr<std::byte> memory{};
    int64_t bytes = 0;
  };

  /// The number by which kernels report a bad id at a lookup, and the place where they do.
  int64_t site_number(const std::string& lookup, int64_t extent);
  Fault* fault_slot();
  /// Waits for the stream, and throws if a kernel has reported a bad id since the last time.
  void synchronize();

  /// As Endpoint::agree. A bad id that `action` meets is then known to all.
  void agree(const std::function<void()>& action);

  /// Held for each call, so that threads take turns.
  std::recursive_mutex mutex;
  WorldOptions options;
  /// The bad id that only this rank has been told of.
  std::string unshared_fault;
  /// By source. These come first so that they outlive the endpoint, which waits for the stream.
  std::unordered_map<std::string, std::shared_ptr<LoadedKernel>> kernels;
  /// The second is for windows.
  Scratch workspace, exposed = {.is_for_peers = true};
  std::shared_ptr<std::byte> fault;
  std::vector<std::pair<std::string, int64_t>> sites;
  int64_t launches = 0, replays = 0;
  /// If set, it is told before each step whether that is part of an exchange.
  std::function<void(bool exchanges)> before_step;
  Endpoint endpoint;
  /// Whether `peer` is yet to be timed against NCCL.
  bool doubts_peers;
};

}  // namespace meshfuse
