#pragma once

#include "meshfuse/tensor.h"

// Tensors whose layouts are partial, as the host reads and writes them.
namespace meshfuse {

/// Sets a tensor from runs of its global value, of which every addend but the first holds zeros.
void write_value(const Tensor& tensor, const Tensor::RunHandler& produce);

/// The same memory as a tensor that is not partial, with the addends along a new first dimension.
Tensor stacked_addends(const Tensor& tensor);

/// The sum along that dimension, rounded once.
Array sum_of_addends(const Array& stacked);

/// The tensor itself, or if it is partial its value, by way of host memory. Collective.
Tensor without_addends(const Tensor& tensor);

}  // namespace meshfuse
