#pragma once

#include "transport/transport.h"

namespace meshfuse {

/// A transport whose library is called from the host, once the stream has reached the exchange. If
/// the library cannot reach a GPU's memory, messages go through pinned host memory.
class HostDrivenTransport : public Transport {
 public:
  explicit HostDrivenTransport(Device& device) : device_(device) {}

  void start(Exchange&& exchange) final;
  bool poll() final;

 protected:
  virtual bool reaches_gpu_memory() const = 0;
  /// Hands the library the receives and the sends.
  virtual void post(const Exchange& exchange) = 0;
  virtual bool has_finished() = 0;

  /// What was last posted, which holds its memory.
  const Exchange& posted() const { return posted_; }

 private:
  void stage();

  Device& device_;
  // The first is empty unless messages are staged.
  Exchange on_device_, posted_;
  std::shared_ptr<Event> ready_;
  std::shared_ptr<std::byte> staging_, outgrown_;
  int64_t staging_bytes_ = 0;
};

}  // namespace meshfuse
