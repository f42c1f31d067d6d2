#pragma once

#include <string>
#include <unordered_map>

#include "transport/endpoint.h"

namespace meshfuse {

/// What the programs on one rank of a world share.
struct WorldState {
  WorldState(std::unique_ptr<Group> group, const WorldOptions& options,
             std::shared_ptr<Mailboxes> mailboxes)
      : endpoint(std::move(group), options, std::move(mailboxes)) {}

  /// Scratch memory. Calls share one stream, so they can share this.
  const std::shared_ptr<std::byte>& workspace(int64_t bytes);

  /// The number by which kernels report a bad id at a lookup, and the place where they do.
  int64_t site_number(const std::string& lookup, int64_t extent);
  Fault* fault_slot();
  /// Waits for the stream, and throws if a kernel has reported a bad id since the last time.
  void synchronize();

  /// By source. These come first so that they outlive the endpoint, which waits for the stream.
  std::unordered_map<std::string, std::shared_ptr<LoadedKernel>> kernels;
  std::shared_ptr<std::byte> scratch;
  int64_t scratch_bytes = 0;
  std::shared_ptr<std::byte> fault;
  std::vector<std::pair<std::string, int64_t>> sites;
  int64_t launches = 0;
  Endpoint endpoint;
};

}  // namespace meshfuse
