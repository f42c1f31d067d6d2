#pragma once

#include "device/device.h"

// What a GPU makes ready to run: kernels, CUDA graphs and library calls.
namespace meshfuse {

struct Context;

std::shared_ptr<LoadedKernel> load_on_gpu(std::shared_ptr<Context> context, const Kernel& kernel,
                                          const std::string& binary);

std::unique_ptr<Recording> take_down_as_graph(std::shared_ptr<Context> context,
                                              const std::function<void()>& work);

/// A cuBLASLt handle with its workspace, for one device's stream.
class Cublas;

/// The largest work area so far, which later transforms in the device's stream share.
struct CufftScratch {
  std::weak_ptr<std::byte> memory;
  size_t bytes = 0;
};

// These calls must not be run once the device is gone. The first product makes `cublas`.
std::shared_ptr<LoadedCall> load_on_cublas(Device& device, const Gemm& gemm,
                                           std::shared_ptr<Cublas>& cublas);
std::shared_ptr<LoadedCall> load_on_cufft(Device& device, const Fourier& form,
                                          CufftScratch& scratch);

// These throw if the library cannot be loaded.
std::string cublas_version();
std::string cufft_version();

}  // namespace meshfuse
