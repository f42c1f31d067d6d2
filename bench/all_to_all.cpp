// Times a reshard that is a plain all-to-all beside MPI_Alltoall, on the same host memory. Run it
// under mpirun, with a core for each rank.
#include <meshfuse/meshfuse.h>
#include <mpi.h>

#include <algorithm>
#include <cmath>
#include <print>

namespace {

using namespace meshfuse;

constexpr const char* kProgram = R"(
    mesh m = (x: *)
    input a: u8[x, x, N] on m[x, _, _]
    output a on m[_, x, _])";

void compare(const World& world, int block_bytes) {
  Plan plan = Program(Fusion::parse(kProgram), world).prepare({{"N", block_bytes}});
  const Tensor from = testing::seeded(world, plan.inputs().at("a"), "a");
  const Tensor to(world, plan.outputs().at("a"));
  plan.bind_input("a", from);
  plan.bind_output("a", to);
  const auto by_mpi = [&] {
    if (MPI_Alltoall(from.data().get(), block_bytes, MPI_BYTE, to.data().get(), block_bytes,
                     MPI_BYTE, MPI_COMM_WORLD) != MPI_SUCCESS)
      throw Error("MPI_Alltoall failed");
  };
  // In turns, so that both meet the same noise.
  double ours = HUGE_VAL;
  double theirs = HUGE_VAL;
  for (int turn = 0; turn < 3; ++turn) {
    ours = std::min(ours, time_calls(world, [&] { plan.run(); }).median);
    theirs = std::min(theirs, time_calls(world, by_mpi).median);
  }
  if (world.rank() == 0)
    std::println("| {} | {:.1f} | {:.1f} | {:.2f} |", block_bytes, ours, theirs, ours / theirs);
}

}  // namespace

int main(int count, char** words) try {
  launch({.device = "host", .transport = count > 1 ? words[1] : "mpi"}, [](const World& world) {
    if (world.rank() == 0)
      std::println("| Bytes for each peer | meshfuse, us | MPI, us | Ratio |\n|--:|--:|--:|--:|");
    for (int bytes = 1 << 6; bytes <= 1 << 26; bytes <<= 4) compare(world, bytes);
  });
  return 0;
} catch (const std::exception& error) {
  std::println(stderr, "{}", error.what());
  return 1;
}
