// Calls to a plan that has run before: memory, compiles, graphs and the caller's stream.

#include "multirank/rank_test.h"
#include "runtime/world_state.h"

#if MESHFUSE_HAS_CUDA
#include "device/cuda/driver.h"
#endif

namespace meshfuse {
namespace {

const std::string kMlp = kLine + R"(input a: f32[8, 32]
    input up: f32[48, 32] on m[x, _]
    input down: f32[32, 48] on m[_, x]
    input r: f32[8, 32]
    scalar s: f32
    y = r + linear(tanh(linear(a * s, up)), down)
    output y)";

MESHFUSE_TEST(Warm, ReleasedResultsAreUsedAgain) {
  Program program(Fusion::parse(kLine + "input a: f32[1024, 1024] on m[x, _]\nb = -a\noutput b"),
                  world);
  const Tensors inputs = testing::seeded_inputs(world, program.prepare());
  Tensors held = program(inputs);
  held = program(inputs);
  const int64_t before = world.counters().allocations;
  for (int call = 0; call < 4; ++call) held = program(inputs);
  EXPECT_EQ(world.counters().allocations, before);
}

MESHFUSE_TEST(Warm, ASweepOverTokensCompilesLittle) {
  if (world.size() > 1) GTEST_SKIP() << "one rank shows it";
  Program program(Fusion::parse(R"(input a: bf16[T, 4096]
      input r: bf16[T, 4096]
      input w: bf16[4096]
      h = a + r
      y = rms_norm(h, w, 1e-5)
      output h
      output y)"),
                  world);
  const int64_t before = world.counters().compiles;
  for (int tokens = 1; tokens <= 512; ++tokens) program.prepare({{"T", tokens}});
  EXPECT_LE(world.counters().compiles - before, 4);
}

// The plan is short work for many launches, so it is replayed unless `up` is new.
MESHFUSE_TEST(Warm, ReplaysFollowNewPointersAndScalars) {
  const Fusion fusion = Fusion::parse(kMlp);
  const Plan plan = Program(fusion, world).prepare();
  Tensors inputs = testing::seeded_inputs(world, plan);
  std::vector<Tensors> held;
  const int64_t before = world.counters().replays;
  for (int call = 0; call < 12; ++call) {
    const char* const name = call % 4 == 3 ? "up" : call % 2 == 0 ? "a" : "r";
    held.push_back(inputs);
    inputs.insert_or_assign(name,
                            testing::seeded(world, plan.inputs().at(name), std::to_string(call)));
    held.push_back(testing::run_checked(fusion, plan, inputs, {{"s", 0.1 * (call % 3)}}));
  }
  if (world.size() == 1) {
    EXPECT_EQ(world.counters().replays - before, 8);
  }
}

#if MESHFUSE_HAS_CUDA
MESHFUSE_TEST(Warm, CallsKeepTheirOrderAcrossStreams) {
  if (world.device() != "cuda") GTEST_SKIP() << "it needs a GPU";
  const Fusion fusion = Fusion::parse(
      kLine +
      "input a: i32[1024, 1024] on m[x, _]\nb = transpose(a, 0, 1) + 1\noutput b on m[x, _]");
  const Plan plan = Program(fusion, world).prepare();
  Tensor a = shard(array_of(DType::I32, {1024, 1024}, {5}), plan.inputs().at("a").layout, world);
  void* const own = world.stream();
  CUstream other = nullptr;
  MF_CUDA(cuStreamCreate, &other, CU_STREAM_NON_BLOCKING);
  for (int call = 0; call < 20; ++call) {
    world.set_stream(call % 2 == 0 ? other : own);
    a = plan.run({{"a", a}}).at("b");
  }
  MF_CUDA(cuStreamDestroy, other);
  testing::expect_close(a, array_of(DType::I32, {1024, 1024}, {25}));
}

MESHFUSE_TEST(Warm, ACallCanBeCapturedOnTheCallersStream) {
  if (world.device() != "cuda" || (world.transport() != "peer" && world.transport() != "nccl"))
    GTEST_SKIP() << "it needs a GPU, and a transport that runs there";
  const Fusion fusion = Fusion::parse(kMlp);
  const Plan plan = Program(fusion, world).prepare();
  const Tensors inputs = testing::seeded_inputs(world, plan);
  const Scalars scalars = {{"s", 0.5}};
  plan.run(inputs, scalars);
  world.barrier();
  void* const own = world.stream();
  CUstream stream = nullptr;
  MF_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  world.set_stream(stream);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  MF_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  const std::byte* const dropped = plan.run(inputs, {{"s", 2.0}}).at("y").data().get();
  const Tensors outputs = plan.run(inputs, scalars);
  MF_CUDA(cuStreamEndCapture, stream, &graph);
  MF_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
  MF_CUDA(cuGraphDestroy, graph);
  outputs.at("y").write([](int64_t, int64_t count, std::byte* elements) {
    std::memset(elements, 0, count * sizeof(float));
  });
  // What the graph writes is dealt to nobody else.
  const Tensors later = plan.run(inputs, scalars);
  EXPECT_NE(later.at("y").data().get(), dropped);
  world.barrier();
  for (int replay = 0; replay < 3; ++replay) MF_CUDA(cuGraphLaunch, executable, stream);
  world.barrier();
  MF_CUDA(cuGraphExecDestroy, executable);
  world.set_stream(own);
  MF_CUDA(cuStreamDestroy, stream);
  for (const Tensors* each : {&outputs, &later})
    testing::expect_reference(fusion, {}, inputs, *each, scalars);
}
#endif

MESHFUSE_TEST(Warm, ScratchLiesInWhatItReplacesAndInOutputsThatComeLater) {
  const Plan plan = run_checked(world, R"(
      input a: f32[8192, 32]
      input w: f32[32, 32]
      b = matmul(matmul(tanh(matmul(a, w)), w), w)
      output b)");
  // Of three values of 1 MiB, the second replaces the first, and both lie in b.
  EXPECT_LT(plan.workspace_bytes(), world.rank() == 0 ? (1 << 20) + 4096 : 4096);
}

}  // namespace
}  // namespace meshfuse
