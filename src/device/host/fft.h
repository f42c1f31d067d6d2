#pragma once

#include "device/device.h"

namespace meshfuse {

/// On KISS FFT, in f64.
std::shared_ptr<LoadedCall> load_on_kissfft(const Fourier& form);

}  // namespace meshfuse
