#include "plain.h"

#include <mpi.h>

#include <climits>
#include <cmath>
#include <format>

namespace meshfuse::command {
namespace {

void check_mpi(int result, const char* call) {
  if (result != MPI_SUCCESS) throw Error(std::format("{} failed with code {}", call, result));
}

double time_mpi(const World& world, const Case& test, int64_t block) {
  const int rank = world.rank();
  const bool takes_part = rank < test.ranks();
  const int color = test.axis == 0 ? rank % test.grid[1] : rank / test.grid[1];
  MPI_Comm group = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split(MPI_COMM_WORLD, takes_part ? color : MPI_UNDEFINED, rank, &group),
            "MPI_Comm_split");
  // MPI counts in int.
  const int unit = block > INT_MAX ? sizeof(int64_t) : 1;
  MPI_Datatype type = unit == 1 ? MPI_BYTE : MPI_INT64_T;
  const auto count = static_cast<int>(block / unit);
  std::vector<char> from(takes_part ? block * test.grid[test.axis] : 0, 1);
  std::vector<char> to = from;
  const Timing timing = time_calls(world, [&] {
    if (takes_part)
      check_mpi(MPI_Alltoall(from.data(), count, type, to.data(), count, type, group),
                "MPI_Alltoall");
  });
  if (takes_part) check_mpi(MPI_Comm_free(&group), "MPI_Comm_free");
  return timing.median;
}

}  // namespace

PlainExchange::PlainExchange(World world) : world_(std::move(world)) {
  try {
    if (world_.transport() != "nccl") world_ = world_.with_transport("nccl");
  } catch (const UsageError&) {
    is_mpi_ = launcher_rank().has_value();
    if (!is_mpi_) world_ = world_.with_transport("copy");
  }
}

std::string PlainExchange::name() const {
  if (is_mpi_) return "MPI_Alltoall in host memory";
  return world_.transport() == "nccl" ? "one group of ncclSend and ncclRecv"
                                      : "copies between threads";
}

double PlainExchange::microseconds_for(const Case& test) const {
  const int group = test.grid[test.axis];
  const auto block = static_cast<int64_t>(std::ceil(test.share_bytes() / group));
  if (is_mpi_) return time_mpi(world_, test, block);
  // The blocks lie as they travel, so the plan is the exchange alone.
  const Mesh mesh("m", {{test.axis == 0 ? "x" : "y", test.grid[0]},
                        {test.axis == 0 ? "y" : "x", test.grid[1]}});
  Fusion fusion;
  fusion.output("b",
                fusion.input("a", DType::U8, {test.ranks() / group, group, group, block},
                             on(mesh, "[y, x, _, _]")),
                on(mesh, "[y, _, x, _]"));
  const Plan plan = Program(fusion, world_).prepare();
  const Tensors inputs = {{"a", Tensor(world_, plan.inputs().at("a"))}};
  const double time = time_calls(world_, [&] { plan.run(inputs); }).median;
  world_.barrier();
  return time;
}

}  // namespace meshfuse::command
