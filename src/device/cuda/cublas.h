#pragma once

#include "device/device.h"

namespace meshfuse {

/// A cuBLASLt handle with its workspace, for one device's stream.
class Cublas;

std::shared_ptr<Cublas> make_cublas(Device& device);

/// The product must not be run once the device is gone.
std::shared_ptr<LoadedCall> load_on_cublas(std::shared_ptr<Cublas> cublas, const Gemm& gemm);

/// Throws if it cannot be loaded.
std::string cublas_version();

}  // namespace meshfuse
