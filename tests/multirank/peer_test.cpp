// Kernels that use each other's memory: what they fuse, and that ranks never disturb each other.

#include <algorithm>
#include <thread>

#include "base/text.h"
#include "device/host/host_device.h"
#include "multirank/rank_test.h"
#include "runtime/crossover.h"

namespace meshfuse {
namespace {

#define NEEDS_PEERS() \
  if (world.state().endpoint.peers() == nullptr) GTEST_SKIP() << "it needs several ranks on peer"

const std::string kSlab =
    kLine + "input a: f32[N, N] on m[x, _]\nb = transpose(a, 0, 1)\noutput b on m[x, _]";

// The kernels that do more than wait.
int kernels_in(const Explanation& plan) {
  return static_cast<int>(std::ranges::count(plan.steps, "kernel", &Explanation::Step::kind));
}

// Memory that the arena knows nothing of.
Tensor borrowed_like(const Tensor& tensor, std::vector<std::shared_ptr<std::byte>>& keep) {
  Device& device = tensor.world().state().endpoint.device();
  const int64_t bytes = tensor.local_elements() * size_of(tensor.type());
  device.copy(keep.emplace_back(device.new_block(bytes + 1)).get(), tensor.data().get(), bytes);
  return Tensor::borrow(tensor.world(), {tensor.type(), tensor.shape(), tensor.layout()},
                        keep.back().get(), tensor.local_shape());
}

MESHFUSE_TEST(Peer, AReshardAndTheOpsAroundItAreOneKernel) {
  NEEDS_PEERS();
  for (const char* statements :
       {("input a: f32[203, 301] on m[x, _]\nb = transpose(a * 2, 0, 1) + 1\noutput b on "
         "m[x:cyclic(7), _]"),
        R"(input a: f32[128, 96] on m[x, _]
              input c: f32[128]
              t = transpose(exp(a), 0, 1) on m[x, _]
              b = cast(t * t + c, bf16)
              output b)",
        R"(input a: bf16[64, 256] on m[x, _]
              input c: bf16[64, 256] on m[_, x]
              t = copy(a) on m[_, x]
              b = t + c
              output b)",
        // The move goes first: where senders would share sectors, and where a result is wider.
        "input a: i8[64, 175] on m[_, x:cyclic(13)]\nb = maximum(a, 0)\noutput b on m[x, _]",
        "input a: bf16[64, 256] on m[x, _]\nb = cast(silu(a), f32)\noutput b on m[_, x]",
        "input a: bf16[64, 256] on m[x, _]\nb = rms_norm(a, 1, 1e-5)\noutput b on m[_, _]",
        "input a: f32[64, 256] on m[_, _] partial(x)\nb = tanh(a)\noutput b on m[x, _]"}) {
    const Plan plan = run_checked(world, kLine + statements);
    EXPECT_EQ(kernels_in(plan.explain()), 1) << statements << "\n" << plan.explain().to_string();
    EXPECT_EQ(plan.workspace_bytes(), 0) << statements;
  }
}

MESHFUSE_TEST(Peer, AnEmptyTensorMovesNothing) {
  for (const char* shape : {"8, 0", "0, 8"}) {
    const Plan plan = run_checked(
        world,
        formatted("{}input a: f32[{}] on m[x, _]\nb = copy(a)\noutput b on m[_, x]", kLine, shape));
    EXPECT_EQ(plan.explain().wire_bytes, 0);
  }
}

MESHFUSE_TEST(Peer, AMoveStaysAfterOpsThatWouldNeedItTwice) {
  NEEDS_PEERS();
  const std::string text = kLine + R"(input a: f32[2 * x, 2 * x, 3 * x] on m[_, _, x]
      b = exp(a) + transpose(exp(a), 0, 1)
      output b on m[x, _, _])";
  const int64_t ranks = world.size();
  EXPECT_EQ(run_checked(world, text).explain().wire_bytes, 4 * 12 * ranks * ranks * (ranks - 1));
}

MESHFUSE_TEST(Peer, AnAllReduceIsPartOfTheNormAfterIt) {
  NEEDS_PEERS();
  const std::string text = kLine + R"(input p: bf16[T, 4096] on m[_, _] partial(x)
      input r: bf16[T, 4096]
      input w: bf16[4096]
      h = p + r on m[_, _]
      y = rms_norm(h, w, 1e-5)
      output y on m[_, _]
  )";
  const int64_t before = world.counters().launches;
  EXPECT_EQ(step_names(run_checked(world, text + "output h", {{"T", 8}}).explain()),
            "all_reduce normalization");
  EXPECT_EQ(world.counters().launches - before, 1);
  EXPECT_EQ(
      step_names(run_checked(world, text, {{"T", 120}}).explain()),
      world.size() == 2 ? "all_reduce normalization" : "reduce_scatter normalization all_gather");
}

MESHFUSE_TEST(Peer, AddendsAreSummedInRankOrder) {
  NEEDS_PEERS();
  for (const int64_t count : {5, 300'000}) {
    const Plan plan =
        Program(Fusion::parse(kLine + "input a: f32[N] on m[_] partial(x)\noutput a on m[_]"),
                world)
            .prepare({{"N", count}});
    const auto addend = [](int rank, int64_t i) {
      return std::ldexp(static_cast<float>((i + rank) % 7 - 3) / 3,
                        static_cast<int>(i * (rank + 1) % 23));
    };
    const Tensor a(world, plan.inputs().at("a"));
    a.write([&](int64_t position, int64_t length, std::byte* elements) {
      for (int64_t i = 0; i < length; ++i)
        reinterpret_cast<float*>(elements)[i] = addend(world.rank(), position + i);
    });
    const Array expected(DType::F32, {count});
    for (int64_t i = 0; i < count; ++i) {
      float sum = addend(0, i);
      for (int rank = 1; rank < world.size(); ++rank) sum += addend(rank, i);
      expected.set(i, sum);
    }
    testing::expect_close(plan.run({{"a", a}}).at("a"), expected);
  }
}

MESHFUSE_TEST(Peer, StoresToPeersComeInLongRuns) {
  NEEDS_PEERS();
  if (world.device() != "host") GTEST_SKIP() << "the host executor measures it";
  // A row of a piece that starts anywhere takes one run more than its length asks for.
  for (const auto& [type, side, least] :
       {std::tuple("f32", 64, 128), std::tuple("bf16", 128, 128), std::tuple("i8", 128, 128),
        std::tuple("f32", 125, 100)}) {
    run_checked(world, formatted("{0}input a: {1}[{2} * x, {2} * x] on m[x, _]\nb = transpose(a, "
                                 "0, 1)\noutput b on m[x, _]",
                                 kLine, type, side));
    const MemoryCounts& counts = counts_of_last_stores_to_peers(world.state().endpoint.device());
    EXPECT_GE(counts.window_bytes / counts.window_runs, least) << type << " " << side;
  }
}

MESHFUSE_TEST(Peer, BorrowedMemoryTakesAPassMoreOnlyIfBothEndsAreBorrowed) {
  NEEDS_PEERS();
  const Fusion fusion = Fusion::parse(kSlab);
  std::vector<std::shared_ptr<std::byte>> keep;
  for (const int borrowed : {0, 1, 2, 3}) {
    Plan plan = Program(fusion, world).prepare({{"N", 16}});
    Tensor a = testing::seeded_inputs(world, plan).at("a");
    Tensor b(world, plan.outputs().at("b"));
    if (borrowed % 2 == 1) a = borrowed_like(a, keep);
    if (borrowed / 2 == 1) b = borrowed_like(b, keep);
    plan.bind_output("b", b);
    const int64_t before = world.counters().launches;
    testing::run_checked(fusion, plan, {{"a", a}});
    const bool is_mapped = world.state().endpoint.peers()->can_reach(b.data().get());
    if (b.local_elements() > 0) {
      EXPECT_EQ(world.counters().launches - before, borrowed == 3 && !is_mapped ? 2 : 1)
          << borrowed;
    }
    // Ranks may then change their minds one by one.
    plan.bind_output("b", world.rank() % 2 == 0 ? Tensor(world, plan.outputs().at("b"))
                                                : borrowed_like(b, keep));
    testing::run_checked(fusion, plan, {{"a", world.rank() == 0 ? borrowed_like(a, keep) : a}});
  }
}

MESHFUSE_TEST(Peer, TheArenaGrowsAndShrinksBetweenCalls) {
  NEEDS_PEERS();
  const Fusion fusion = Fusion::parse(kSlab);
  const Plan plan = Program(fusion, world).prepare({{"N", 64}});
  const Tensors inputs = testing::seeded_inputs(world, plan);
  const int64_t before = world.counters().arena_bytes;
  for (int round = 1; round <= 6; ++round) {
    const auto memory = world.allocate(before + (int64_t{round} << 22));
    if (round % 2 == 0) world.barrier();
    Plan bound = plan;
    bound.bind_output(
        "b",
        Tensor::borrow(world, plan.outputs().at("b"), memory.get() + (round << 21),
                       local_box(plan.outputs().at("b").layout, {64, 64}, world.rank()).sizes));
    testing::run_checked(fusion, bound, inputs);
  }
  world.barrier();
  EXPECT_LT(world.counters().arena_bytes, 3 * before + (int64_t{40} << 20));
}

MESHFUSE_TEST(Peer, MoreReshardsThanAMeetingHasWindows) {
  std::string text = kLine;
  for (int k = 0; k < 10; ++k) {
    text += formatted(R"(input a{0}: i32[9, 12] on m[x, _]
        input p{0}: i32[9, 12] on m[_, _] partial(x)
        b{0} = a{0} + 1
        output b{0} on m[_, x]
        output p{0} on m[_, _]
    )",
                      k);
  }
  run_counted(world, text);
}

// Each call's input is the last one's result, so one stale or early byte spoils the end.
MESHFUSE_TEST(Peer, ManyCallsOnSkewedRanksStayRightInFlatMemory) {
  NEEDS_PEERS();
  const int64_t side = 2 * world.size();
  const Fusion fusion = Fusion::parse(kLine + R"(input a: i32[N, N] on m[x, _]
      scalar k: i32
      t = transpose(a, 0, 1) * 3 + k on m[x, _]
      b = (t + max(t, [0]) + roll(t, 0, 1)) % 1009
      output b on m[x, _])");
  Program program(fusion, world);
  const Array start = iota_array(DType::I32, {side, side});
  Tensor a = shard(start, on(Mesh("m", {{"x", std::nullopt}}), "[x, _]"), world);
  const int calls = soak_calls();
  Dice dice(world.rank());
  Counters early;
  for (int call = 0; call < calls; ++call) {
    if (dice.one_in(50))
      std::this_thread::sleep_for(std::chrono::microseconds(dice.between(0, 300)));
    a = program({{"a", a}}, {{"k", int64_t{call}}}).at("b");
    if (call == 10) early = world.counters();
  }
  EXPECT_EQ(world.counters().allocations, early.allocations);
  std::vector<double> now = elements_of(start);
  for (int call = 0; call < calls; ++call) {
    const std::vector<double> old = now;
    const auto t = [&](int64_t i, int64_t j) {
      return static_cast<int>(old[j * side + i]) * 3 + call;
    };
    for (int64_t j = 0; j < side; ++j) {
      int most = 0;
      for (int64_t i = 0; i < side; ++i) most = std::max(most, t(i, j));
      for (int64_t i = 0; i < side; ++i)
        now[i * side + j] = (t(i, j) + most + t((i + side - 1) % side, j)) % 1009;
    }
  }
  testing::expect_close(a, array_of(DType::I32, {side, side}, now));
}

// These change their world, so each starts its own.
void expect_in_own_world(const std::function<void(const World&)>& body, const std::string& error) {
  std::atomic<bool> has_peers = false;
  const std::string found = error_of([&] {
    launch(suite_options(), [&](const World& world) {
      if (world.state().endpoint.peers() == nullptr) return;
      has_peers = true;
      body(world);
    });
  });
  if (!has_peers && found == "no error") GTEST_SKIP() << "it needs several ranks on peer";
  on_every_rank([&](const World&) { EXPECT_THAT(found, HasSubstr(error)); });
}

// The plans differ in their sizes, or only in that one has come to load where the other stores.
TEST(Peer, RanksAtDifferentPlansTouchNothing) {
  for (const bool differ_in_size : {true, false}) {
    expect_in_own_world(
        [&](const World& world) {
          std::vector<std::pair<Plan, Tensors>> calls;
          for (const bool is_odd : {false, true}) {
            Plan plan = Program(Fusion::parse(kSlab), world)
                            .prepare({{"N", (is_odd && differ_in_size ? 64 : 16) * world.size()}});
            TensorSpec spec = plan.outputs().at("b");
            if (is_odd) spec.layout.padding = {0, 1};
            plan.bind_output("b", Tensor(world, spec));
            plan.run(calls.emplace_back(plan, testing::seeded_inputs(world, plan)).second);
          }
          auto& [plan, inputs] = calls[world.rank() % 2];
          const Tensor b = testing::seeded(world, plan.outputs().at("b"), "b");
          plan.bind_output("b", b);
          world.barrier();
          const auto bytes = [&](const Tensor& tensor) {
            return world.device() != "host"
                       ? ""
                       : std::string(reinterpret_cast<char*>(tensor.data().get()),
                                     tensor.local_elements() * 4);
          };
          const std::string before = bytes(b) + bytes(inputs.at("a"));
          const AtExit check(
              [&, &given = inputs] { EXPECT_TRUE(before == bytes(b) + bytes(given.at("a"))); });
          plan.run(inputs);
        },
        "the ranks are not making the same calls");
  }
}

TEST(Peer, AllRanksAgreeOnTheCrossover) {
  expect_in_own_world(
      [](const World& world) {
        measure_crossover(world, {1 << 14, 1 << 12});
        const Islands& islands = *world.state().endpoint.machine().islands;
        const std::vector<std::string> limits =
            world.all_gather(formatted("{} {}", islands.most_moved, islands.most_reduced));
        if (std::ranges::count(limits, limits[0]) != world.size())
          throw Error("they differ: " + join(limits));
        // Above a limit the messenger serves, also within a plan that has direct reshards.
        world.state().endpoint.limit_peers(1000, 1000);
        const Plan plan =
            run_checked(world, kSlab + "\ns = sum(a, [0, 1])\noutput s", {{"N", 256}});
        if (plan.workspace_bytes() == 0) throw Error("the transpose was direct");
      },
      "no error");
}

}  // namespace
}  // namespace meshfuse
