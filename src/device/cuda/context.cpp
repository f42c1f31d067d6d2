#include "device/cuda/context.h"

namespace meshfuse {

Context::Context(int number) : ordinal(number) {
  MF_CUDA(cuDeviceGet, &device, ordinal);
  architecture = architecture_of(device);
  MF_CUDA(cuDevicePrimaryCtxRetain, &context, device);
  enter();
  MF_CUDA(cuStreamCreate, &own_stream, CU_STREAM_NON_BLOCKING);
  stream = own_stream;
  CUmemPoolProps properties = {};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  MF_CUDA(cuMemPoolCreate, &pool, &properties);
}

Context::~Context() {
  enter_to_release();
  // The last frees are still in the stream.
  MF_CUDA_RELEASE(cuStreamSynchronize, own_stream);
  MF_CUDA_RELEASE(cuMemPoolDestroy, pool);
  MF_CUDA_RELEASE(cuStreamDestroy, own_stream);
  for (CUstream other : {side_stream_, second_stream}) {
    if (other != nullptr) MF_CUDA_RELEASE(cuStreamDestroy, other);
  }
  MF_CUDA_RELEASE(cuDevicePrimaryCtxRelease, device);
}

int attribute_of(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  MF_CUDA(cuDeviceGetAttribute, &value, which, device);
  return value;
}

int architecture_of(CUdevice device) {
  return 10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

Capture capture_of(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  Capture capture;
  const CUgraphNode* ends = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  const CUresult result = cuda_driver().cuStreamGetCaptureInfo_v3(
      stream, &status, nullptr, &capture.graph, &ends, &edges, &count);
  // That is what the default stream says while another is captured.
  if (result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) check_cuda(result, "cuStreamGetCaptureInfo");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return {};
  if (count > 0) capture.last = ends[0];
  return capture;
}

CUstream Context::side_stream() {
  if (side_stream_ == nullptr) MF_CUDA(cuStreamCreate, &side_stream_, CU_STREAM_NON_BLOCKING);
  return side_stream_;
}

}  // namespace meshfuse
