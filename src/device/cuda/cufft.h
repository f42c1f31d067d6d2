#pragma once

#include "device/device.h"

namespace meshfuse {

/// The largest work area so far, which later transforms in the device's stream share.
struct CufftScratch {
  std::weak_ptr<std::byte> memory;
  size_t bytes = 0;
};

/// The transform must not be run once the device is gone.
std::shared_ptr<LoadedCall> load_on_cufft(Device& device, const Fourier& form,
                                          CufftScratch& scratch);

/// Throws if it cannot be loaded.
std::string cufft_version();

}  // namespace meshfuse
