#pragma once

#include <filesystem>
#include <optional>

// Every environment variable that meshfuse reads or sets.
namespace meshfuse::environment {

/// MESHFUSE_DUMP, unset by default: when set, each pass prints its result on standard error.
bool dump_passes();

/// Where compiled kernels are kept: MESHFUSE_CACHE, or else `meshfuse` in XDG_CACHE_HOME or in
/// HOME's `.cache`. Empty for nowhere.
std::filesystem::path cache_folder();

/// This process's rank if mpirun or srun started it: OMPI_COMM_WORLD_RANK, PMIX_RANK or PMI_RANK,
/// or SLURM_PROCID within a job step.
std::optional<int> launcher_rank();

/// How many processes a launcher has started, and the variable that says so: OMPI_COMM_WORLD_SIZE,
/// PMI_SIZE, SLURM_STEP_NUM_TASKS, or beside RANK torchrun's WORLD_SIZE.
std::optional<std::pair<int, const char*>> launcher_size();

/// Kernels of streams that share a hardware queue may wait for each other. Sets
/// CUDA_DEVICE_MAX_CONNECTIONS to its most unless it is set, which counts if CUDA has not started.
void give_each_stream_a_queue();

/// Makes NCCL accept several processes on one GPU, by posing as separate hosts on the loopback
/// interface: sets NCCL_HOSTID, NCCL_SOCKET_IFNAME and NCCL_IB_DISABLE unless they are set.
void let_nccl_share_a_gpu(int rank);

}  // namespace meshfuse::environment
