#pragma once

#include "device/device.h"

namespace meshfuse {

/// On OpenBLAS. Types that it lacks go through f32.
std::shared_ptr<LoadedCall> load_on_blas(const Gemm& gemm);

/// Throws if it cannot be loaded.
std::string blas_version();

}  // namespace meshfuse
