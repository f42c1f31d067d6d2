// The caller's communicators, GPU and allocator.
#include <meshfuse/mpi.h>
#include <meshfuse/nccl.h>

#include <atomic>

#include "multirank/rank_test.h"

#if MESHFUSE_HAS_NCCL
#include "transport/nccl_library.h"
#endif

namespace meshfuse {
namespace {

const std::string kTransposeAndSum = kLine + R"(
    input a: i32[37, 41] on m[x, _]
    b = transpose(a, 0, 1)
    c = sum(a, [0])
    output b on m[x, _]
    output c)";

TEST(Lending, AnMpiCommunicatorStaysTheCallers) {
  if (!launcher_rank()) GTEST_SKIP() << "it needs mpirun";
  on_every_rank([](const World& all) {
    MPI_Comm half = MPI_COMM_NULL;
    ASSERT_EQ(MPI_Comm_split(MPI_COMM_WORLD, all.rank() % 2, -all.rank(), &half), MPI_SUCCESS);
    const int size = (all.size() + 1 - all.rank() % 2) / 2;
    {
      const World world =
          join_mpi(half, {.device = all.device(), .transport = "mpi", .gpu = all.gpu()});
      EXPECT_EQ(world.size(), size);
      EXPECT_EQ(world.rank(), size - 1 - all.rank() / 2);
      run_checked(world, kTransposeAndSum);
    }
    int count = 1;
    ASSERT_EQ(MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, half), MPI_SUCCESS);
    EXPECT_EQ(count, size);
    EXPECT_EQ(MPI_Comm_free(&half), MPI_SUCCESS);
    EXPECT_THAT(error_of([] { join_mpi(MPI_COMM_NULL); }), HasSubstr("is MPI_COMM_NULL"));
  });
}

MESHFUSE_TEST(Lending, AnNcclCommunicatorStaysTheCallers) {
  if (world.transport() != "nccl") GTEST_SKIP() << "it needs transport nccl";
#if MESHFUSE_HAS_NCCL
  ncclUniqueId id = {};
  if (world.rank() == 0) MF_NCCL(ncclGetUniqueId, &id);
  world.all_gather({id.internal, sizeof id.internal})[0].copy(id.internal, sizeof id.internal);
  world.stream();
  ncclComm_t own = nullptr;
  MF_NCCL(ncclCommInitRankConfig, &own, world.size(), id, world.rank(), nullptr);
  {
    const World joined = join_nccl(own, {.timeout_seconds = 60});
    EXPECT_EQ(std::pair(joined.rank(), joined.gpu()), std::pair(world.rank(), world.gpu()));
    run_checked(joined, kTransposeAndSum);
    run_checked(joined.with_transport("nccl"), kTransposeAndSum);
  }
  const Tensor ones =
      shard(array_of(DType::I32, {1}, {1}), on(Mesh("m", {{"x", std::nullopt}}), "[_]"), world);
  MF_NCCL(ncclAllReduce, ones.data().get(), ones.data().get(), 1, ncclInt32, ncclSum, own,
          static_cast<cudaStream_t>(world.stream()));
  testing::expect_close(ones, array_of(DType::I32, {1}, {1.0 * world.size()}));
  MF_NCCL(ncclCommDestroy, own);
#endif
}

TEST(Lending, AnAllocatorServesEveryTensorAndGetsAllBack) {
  if (suite_options().device != "host") GTEST_SKIP() << "it lends host memory";
  std::atomic<int64_t> given = 0;
  std::atomic<int64_t> held = 0;
  WorldOptions options = suite_options();
  options.allocator = [&](int64_t bytes, void* /*stream*/) {
    given += bytes;
    held += bytes;
    return std::shared_ptr<void>(std::aligned_alloc(256, (bytes + 255) / 256 * 256),
                                 [&held, bytes](void* memory) {
                                   held -= bytes;
                                   std::free(memory);
                                 });
  };
  launch(options, [](const World& world) { run_checked(world, kTransposeAndSum); });
  EXPECT_GE(given, launcher_rank() ? 1 : 2 * 37 * 41 * 4);
  EXPECT_EQ(held, 0);

  alignas(256) static std::byte memory[16];
  const World askew = World::alone({.device = "host", .allocator = [](int64_t, void*) {
                                      return std::shared_ptr<void>(&memory[8], [](void*) {});
                                    }});
  EXPECT_THAT(error_of([&] { askew.allocate(4); }), HasSubstr("not aligned to 256 bytes"));
}

MESHFUSE_TEST(Autotune, GivesEveryRankTheSameOrder) {
  if (world.size() > 3) GTEST_SKIP() << "it takes long on many ranks";
  const auto work = [](const Grid& grid) {
    return std::vector{pencil_cycle({6, 7, 8}, DType::F32, grid)[0]};
  };
  std::string order;
  for (const Trial& trial : autotune(world, work, {.transports = {world.transport()}}))
    order += formatted("{}x{} {};", trial.grid[0], trial.grid[1], trial.microseconds);
  EXPECT_EQ(std::ranges::count(order, ';'), world.size() == 1 ? 1 : 2);
  EXPECT_THAT(world.all_gather(order), ::testing::Each(order));
}

TEST(Suite, DISABLED_PlainTestFailsOnProcessOne) { EXPECT_NE(launcher_rank(), 1); }

}  // namespace
}  // namespace meshfuse
