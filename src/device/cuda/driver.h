#pragma once

#include <cuda.h>

#include <string>

#include "base/shared_library.h"

// The CUDA driver, loaded at run time so that a CUDA build starts on a machine without one.
namespace meshfuse {

// clang-format off
#define MF_CUDA_FUNCTIONS(X)                                                                      \
  X(cuCtxSetCurrent) X(cuCtxSynchronize) X(cuDeviceCanAccessPeer) X(cuDeviceGet)                  \
  X(cuDeviceGetAttribute) X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDeviceGetUuid)               \
  X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxRetain) X(cuEventCreate) X(cuEventDestroy)     \
  X(cuEventElapsedTime) X(cuEventQuery) X(cuEventRecord) X(cuFuncSetAttribute)                    \
  X(cuGetErrorString) X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuGraphExecKernelNodeSetParams)   \
  X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphRetainUserObject) X(cuInit)            \
  X(cuIpcCloseMemHandle) X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuLaunchKernelEx)           \
  X(cuMemAlloc) X(cuMemAllocFromPoolAsync) X(cuMemAllocHost) X(cuMemFree) X(cuMemFreeAsync)       \
  X(cuMemFreeHost) X(cuMemPoolCreate) X(cuMemPoolDestroy) X(cuMemPoolSetAccess) X(cuMemcpyAsync)  \
  X(cuModuleGetFunction) X(cuModuleLoadData) X(cuModuleUnload) X(cuStreamBeginCapture)            \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamEndCapture) X(cuStreamUpdateCaptureDependencies_v2) X(cuStreamGetCaptureInfo_v3)         \
  X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuThreadExchangeStreamCaptureMode)                \
  X(cuStreamCreateWithPriority) X(cuPointerGetAttributes) X(cuUserObjectCreate)                   \
  X(cuDeviceTotalMem) X(cuDriverGetVersion)
// clang-format on

struct CudaDriver {
  CudaDriver();

  MF_CUDA_FUNCTIONS(MF_DECLARE_FUNCTION)
  int gpus = 0;
  /// Why there are none.
  std::string problem;
};

const CudaDriver& cuda_driver();

void check_cuda(CUresult result, const char* call);
/// For destructors, which cannot throw.
void report_cuda(CUresult result, const char* call) noexcept;

#define MF_CUDA(name, ...) check_cuda(cuda_driver().name(__VA_ARGS__), #name)
#define MF_CUDA_RELEASE(name, ...) report_cuda(cuda_driver().name(__VA_ARGS__), #name)

}  // namespace meshfuse
