#pragma once

#include <optional>
#include <vector>

#include "base/check.h"
#include "device/cuda/driver.h"

namespace meshfuse {

inline CUdeviceptr address_of(const std::byte* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

int attribute_of(CUdevice device, CUdevice_attribute which);
/// Such as 90.
int architecture_of(CUdevice device);

/// A GPU's primary context, which the CUDA runtime and NCCL use too, with a stream and a memory
/// pool. Whatever was made in it keeps it alive.
struct Context : NotCopied {
  explicit Context(int number);
  ~Context();

  void enter() const { MF_CUDA(cuCtxSetCurrent, context); }
  void enter_to_release() const { MF_CUDA_RELEASE(cuCtxSetCurrent, context); }
  int attribute(CUdevice_attribute which) const { return attribute_of(device, which); }
  /// For what must not go to `stream`. Nothing is left waiting in it.
  CUstream side_stream();

  int ordinal;
  CUdevice device = 0;
  int architecture = 0;
  CUcontext context = nullptr;
  CUmemoryPool pool = nullptr;
  /// Where work goes now: the own stream, the caller's, or the side stream for a recording.
  CUstream stream = nullptr;
  CUstream own_stream = nullptr;
  /// For exchanges that overlap other work; and while that is in use, the stream to go back to.
  CUstream second_stream = nullptr;
  std::optional<CUstream> first_stream;
  /// During a recording, the node of each launch.
  std::vector<CUgraphNode>* nodes = nullptr;
  /// Likewise, the last nodes of the steps that now run side by side, and of those before.
  std::vector<CUgraphNode> beside, before;

 private:
  CUstream side_stream_ = nullptr;
};

/// Both are null unless the stream is being captured.
struct Capture {
  CUgraph graph = nullptr;
  CUgraphNode last = nullptr;
};
Capture capture_of(CUstream stream);

/// Allows this thread the calls that the driver forbids while any stream is being captured.
class BesideCapture : NotCopied {
 public:
  BesideCapture() { MF_CUDA(cuThreadExchangeStreamCaptureMode, &mode_); }
  ~BesideCapture() { MF_CUDA_RELEASE(cuThreadExchangeStreamCaptureMode, &mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace meshfuse
