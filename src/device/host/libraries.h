#pragma once

#include "device/device.h"

// The host's library calls.
namespace meshfuse {

/// On OpenBLAS. Types that it lacks go through f32.
std::shared_ptr<LoadedCall> load_on_blas(const Gemm& gemm);

/// Throws if OpenBLAS cannot be loaded.
std::string blas_version();

/// On KISS FFT, in f64.
std::shared_ptr<LoadedCall> load_on_kissfft(const Fourier& form);

}  // namespace meshfuse
