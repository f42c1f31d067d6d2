#include "meshfuse/installation.h"

#include "device/cuda/compiler.h"
#include "device/cuda/cuda_device.h"
#include "device/cuda/cudnn.h"
#include "device/cuda/loading.h"
#include "device/host/libraries.h"
#include "transport/mpi_library.h"
#include "transport/transport.h"

namespace meshfuse {

std::string version() { return MESHFUSE_VERSION; }

std::vector<Gpu> gpus() { return describe_gpus(); }

std::vector<Library> libraries() {
  const std::map<std::string, std::string (*)()> built = {
#if MESHFUSE_HAS_CUDA
      {"CUDA driver", driver_version},
      {"NVRTC", nvrtc_version},
      {"cuBLASLt", cublas_version},
      {"cuFFT", cufft_version},
#endif
#if MESHFUSE_HAS_CUDNN
      {"cuDNN", cudnn_version},
#endif
#if MESHFUSE_HAS_NCCL
      {"NCCL", nccl_version},
#endif
#if MESHFUSE_HAS_UCX
      {"UCX", ucx_version},
#endif
      {"MPI", mpi_version},
      {"OpenBLAS", blas_version}};
  std::vector<Library> all;
  for (const auto& [name, use] : {std::pair("CUDA driver", "GPUs"),
                                  {"NVRTC", "GPUs"},
                                  {"cuBLASLt", "products on GPUs"},
                                  {"cuFFT", "Fourier transforms on GPUs"},
                                  {"cuDNN", "fused attention"},
                                  {"NCCL", "transport nccl"},
                                  {"MPI", "mpirun and srun"},
                                  {"UCX", "transport ucx"},
                                  {"OpenBLAS", "products on the host"}}) {
    Library& library = all.emplace_back(Library{name, "", "", use});
    try {
      if (!built.contains(name)) throw Error("meshfuse was built without it");
      library.version = built.at(name)();
    } catch (const Error& error) {
      library.problem = error.what();
    }
  }
  return all;
}

}  // namespace meshfuse
