#include "base/environment.h"

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <string>

#include "base/check.h"

namespace meshfuse::environment {
namespace {

void set_default(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), /*replace=*/0) != 0) {
    throw Error(formatted("cannot set {}", name));
  }
}

std::optional<int> number_in(const char* name) {
  const char* const text = std::getenv(name);
  if (text == nullptr) return std::nullopt;
  int number = 0;
  if (std::from_chars(text, text + std::strlen(text), number).ec != std::errc())
    return std::nullopt;
  return number;
}

}  // namespace

bool dump_passes() { return std::getenv("MESHFUSE_DUMP") != nullptr; }

std::filesystem::path cache_folder() {
  if (const char* folder = std::getenv("MESHFUSE_CACHE")) return folder;
  for (const auto& [name, below] :
       {std::pair("XDG_CACHE_HOME", "meshfuse"), std::pair("HOME", ".cache/meshfuse")}) {
    const char* const base = std::getenv(name);
    if (base != nullptr && base[0] == '/') return std::filesystem::path(base) / below;
  }
  return {};
}

std::optional<int> launcher_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const std::optional<int> rank = number_in(name)) return rank;
  }
  // A batch script has SLURM_PROCID too, but no step.
  return number_in("SLURM_STEP_NUM_TASKS") ? number_in("SLURM_PROCID") : std::nullopt;
}

std::optional<std::pair<int, const char*>> launcher_size() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const std::optional<int> size = number_in(name)) return std::pair(*size, name);
  }
  const std::optional<int> size = number_in("WORLD_SIZE");
  if (size && number_in("RANK")) return std::pair(*size, "WORLD_SIZE");
  return std::nullopt;
}

void give_each_stream_a_queue() { set_default("CUDA_DEVICE_MAX_CONNECTIONS", "32"); }

void let_nccl_share_a_gpu(int rank) {
  set_default("NCCL_HOSTID", formatted("meshfuse-rank-{}", rank));
  set_default("NCCL_SOCKET_IFNAME", "lo");
  set_default("NCCL_IB_DISABLE", "1");
}

}  // namespace meshfuse::environment
