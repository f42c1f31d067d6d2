#pragma once

#include <library_types.h>

#include "meshfuse/dtype.h"

namespace meshfuse {

/// For the floating types that CUDA's libraries are given.
inline cudaDataType_t library_type(DType type) {
  switch (type) {
    case DType::F16: return CUDA_R_16F;
    case DType::BF16: return CUDA_R_16BF;
    case DType::F32: return CUDA_R_32F;
    case DType::F64: return CUDA_R_64F;
    case DType::C64: return CUDA_C_32F;
    default: return CUDA_C_64F;
  }
}

}  // namespace meshfuse
