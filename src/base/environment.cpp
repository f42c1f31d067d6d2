#include "base/environment.h"

#include <cstdlib>
#include <string>

#include "base/check.h"

namespace meshfuse::environment {
namespace {

void set_default(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), /*replace=*/0) != 0) {
    throw Error(fmt::format("cannot set {}", name));
  }
}

}  // namespace

bool dump_passes() { return std::getenv("MESHFUSE_DUMP") != nullptr; }

std::optional<int> launcher_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const char* rank = std::getenv(name)) return std::atoi(rank);
  }
  // A batch script has SLURM_PROCID too, but no step.
  const char* rank = std::getenv("SLURM_PROCID");
  if (rank != nullptr && std::getenv("SLURM_STEP_NUM_TASKS") != nullptr) return std::atoi(rank);
  return std::nullopt;
}

void let_nccl_share_a_gpu(int rank) {
  set_default("NCCL_HOSTID", fmt::format("meshfuse-rank-{}", rank));
  set_default("NCCL_SOCKET_IFNAME", "lo");
  set_default("NCCL_IB_DISABLE", "1");
}

}  // namespace meshfuse::environment
