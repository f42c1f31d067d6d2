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

  /// By source. These come first so that they outlive the endpoint, which waits for the stream.
  std::unordered_map<std::string, std::shared_ptr<LoadedKernel>> kernels;
  std::shared_ptr<std::byte> scratch;
  int64_t scratch_bytes = 0;
  int64_t launches = 0;
  Endpoint endpoint;
};

}  // namespace meshfuse
