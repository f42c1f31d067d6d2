#include "transport/host_driven.h"

#include <utility>

namespace meshfuse {

void HostDrivenTransport::start(Exchange&& exchange) {
  posted_ = std::move(exchange);
  if (device_.is_host()) return post(posted_);
  if (!reaches_gpu_memory()) stage();
  ready_ = device_.record();
}

bool HostDrivenTransport::poll() {
  if (ready_) {
    if (!ready_->reached()) return false;
    ready_.reset();
    outgrown_.reset();
    post(posted_);
  }
  if (!has_finished()) return false;
  for (size_t i = 0; i < on_device_.receives.size(); ++i) {
    device_.copy(on_device_.receives[i].data.get(), posted_.receives[i].data.get(),
                 on_device_.receives[i].bytes);
  }
  on_device_ = {};
  posted_ = {};
  return true;
}

// The staging buffer is free again once the stream reaches the next exchange.
void HostDrivenTransport::stage() {
  on_device_ = posted_;
  int64_t needed = 0;
  for (const auto* list : {&posted_.sends, &posted_.receives}) {
    for (const Message& message : *list) needed += message.bytes;
  }
  if (needed > staging_bytes_) {
    outgrown_ = std::exchange(staging_, device_.allocate_staging(needed));
    staging_bytes_ = needed;
  }
  std::byte* next = staging_.get();
  for (auto* list : {&posted_.sends, &posted_.receives}) {
    for (Message& message : *list) {
      if (list == &posted_.sends) device_.copy(next, message.data.get(), message.bytes);
      message.data = {staging_, next};
      next += message.bytes;
    }
  }
}

}  // namespace meshfuse
