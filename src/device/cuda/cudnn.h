#pragma once

#include <memory>

#include "device/device.h"

namespace meshfuse {

/// A cuDNN handle with its workspace and the plans that it has built, for one device's stream.
class Cudnn;

std::shared_ptr<Cudnn> make_cudnn(Device& device);

/// The call must not be run once the device is gone.
std::shared_ptr<LoadedCall> load_on_cudnn(const std::shared_ptr<Cudnn>& cudnn,
                                          const FusedAttention& form);

/// Throws if it cannot be loaded.
std::string cudnn_version();

}  // namespace meshfuse
