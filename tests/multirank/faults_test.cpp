// Ranks that disagree or fail, threads, and objects that outlive each other.
#include <future>
#include <thread>

#include "base/host.h"
#include "base/integer.h"
#include "multirank/rank_test.h"
#include "runtime/world_state.h"

namespace meshfuse {
namespace {

Plan all_reduce(const World& world, int64_t size, const std::string& op = "sum") {
  Plan plan = Program(Fusion::parse(formatted(
                          "{}input a: i32[x, N] on m[x, _]\nb = {}(a, [0])\noutput b", kLine, op)),
                      world)
                  .prepare({{"N", size}});
  plan.bind_input("a", testing::seeded_inputs(world, plan).at("a"));
  plan.run();
  return plan;
}

// Every rank must get an error that has all the parts, well before the deadline, and again at once.
void expect_disagreement(const std::function<void(const World&)>& body,
                         const std::vector<std::string>& parts) {
  if (!launcher_rank() && suite_options().ranks < 2) GTEST_SKIP() << "it needs several ranks";
  on_every_rank([&](const World& parent) {
    if (parent.size() == 1) GTEST_SKIP() << "it needs several ranks";
    const World world = parent.duplicate();
    const Plan spare = all_reduce(world, 3);
    const Stopwatch watch;
    const std::string error = error_of([&] {
      body(world);
      world.barrier();
    });
    EXPECT_LT(watch.seconds(), suite_options().timeout_seconds);
    for (const std::string& part : parts) EXPECT_THAT(error, HasSubstr(part));
    EXPECT_THAT(error_of([&] { spare.run(); }), HasSubstr(parts[0]));
  });
}

TEST(Disagreement, OnTheSizeOfAnAllReduceShowsBoth) {
  expect_disagreement(
      [](const World& world) {
        const Plan plans[] = {all_reduce(world, 2048), all_reduce(world, 1024)};
        plans[world.rank() % 2].run();
      },
      {"not making the same calls", "b: i64[2048]", "b: i64[1024]"});
}

TEST(Disagreement, OnPlansWithTheSameMessagesIsFoundByTheNextWait) {
  // Now and then a rank is still closing the call before when another has left this one.
  for (int round = 0; round < (launcher_rank() ? 1 : 60); ++round)
    expect_disagreement(
        [](const World& world) {
          const Plan plans[] = {all_reduce(world, 64, "sum"), all_reduce(world, 64, "prod")};
          plans[world.rank() % 2].run();
          plans[1 - world.rank() % 2].run();
          world.synchronize();
          throw Error("the wait has passed");
        },
        {"not making the same calls", "plan 2", "plan 3"});
}

TEST(Disagreement, OnWhetherToRunOrToWaitIsNoHang) {
  expect_disagreement(
      [](const World& world) {
        const Plan plan = all_reduce(world, 64);
        if (world.rank() == 0) plan.run();
      },
      {"not making the same calls", "rank 0 is at plan 2", "a barrier"});
}

TEST(Disagreement, OnWhetherAPlanIsNewIsNoHang) {
  expect_disagreement(
      [](const World& world) {
        const Plan plan = all_reduce(world, 64);
        world.rank() == 0 ? (void)plan.run() : (void)all_reduce(world, 65);
      },
      {"not making the same calls", "the making of a plan"});
}

TEST(Disagreement, OnPlansThatExchangeNothingIsFoundAtABarrier) {
  expect_disagreement(
      [](const World& world) {
        Program program(Fusion::parse(kLine + "a = iota([N], 0, i32)\noutput a on m[x]"), world);
        const Plan plans[] = {program.prepare({{"N", 8}}), program.prepare({{"N", 9}})};
        plans[world.rank() % 2].run();
      },
      {"not making the same calls", "a: i32[8]", "a: i32[9]"});
}

TEST(Disagreement, OnWhetherToDuplicateIsNoHang) {
  expect_disagreement(
      [](const World& world) { world.rank() == 0 ? (void)world.duplicate() : world.barrier(); },
      {"not making the same calls", "a call of duplicate"});
}

// As NCCL's exchanges do, several times within each call.
MESHFUSE_TEST(Agreement, IsFoundFromNotesOnTheSide) {
  Endpoint& endpoint = world.state().endpoint;
  for (int exchange = 0; exchange < 6; ++exchange) {
    if (exchange % 3 == 0) endpoint.enter(Ledger::kAgree);
    endpoint.group().tell_calls((world.rank() + 1) % world.size());
    if (world.size() > 1)
      endpoint.group().expect_calls((world.rank() + world.size() - 1) % world.size());
    EXPECT_TRUE(happens_within(20, [&] { return endpoint.group().has_compared_calls(); }));
  }
}

MESHFUSE_TEST(Errors, AnotherThreadCanEndAWait) {
  if (world.size() == 1) GTEST_SKIP() << "it needs several ranks";
  const World own = world.duplicate();
  if (world.rank() == 0) {
    const std::jthread stopper([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      own.abort(Error("it is called off"));
    });
    EXPECT_THAT(error_of([&] { own.barrier(); }), HasSubstr("rank 0: it is called off"));
  }
  world.barrier();
}

MESHFUSE_TEST(Transport, EndsInAnotherOrderOnEachRank) {
  std::optional<World> own = world.duplicate();
  all_reduce(*own, 9);
  if (world.rank() == 0) own.reset();
  EXPECT_EQ(error_of([&] { world.barrier(); }), "no error");
}

TEST(Disagreement, OnOptionsShowsBoth) {
  if (!launcher_rank()) GTEST_SKIP() << "threads share their options";
  WorldOptions options = suite_options();
  if (*launcher_rank() == 1) options.scratch_limit = 1000;
  const std::string error = error_of([&] { World::join(options); });
  on_every_rank([&](const World& world) {
    EXPECT_THAT(error, HasSubstr(world.size() > 1 ? "but rank 1 for device" : "no error"));
  });
}

MESHFUSE_TEST(Errors, AFailureToCompileOnOneRankReachesAllAndLeavesTheWorldUsable) {
  const auto nothing = [](const CustomCall&) {};
  const CustomOp op = {.name = "f",
                       .sharding = "i->i",
                       .workspace_bytes = [](const CustomCall& call) -> int64_t {
                         if (call.result.offsets[0] == 0) throw Error("the compiler has failed");
                         return 0;
                       },
                       .on_gpu = nothing,
                       .on_host = nothing};
  Fusion fusion;
  fusion.output("b", custom_call(op, {fusion.input("a", DType::F32, {64},
                                                   on(Mesh("m", {{"x", std::nullopt}}), "[x]"))}));
  EXPECT_THAT(error_of([&] { Program(fusion, world).prepare(); }),
              HasSubstr("the compiler has failed"));
  all_reduce(world, 5);
}

MESHFUSE_TEST(Errors, ABadIdThatOneRankHasCaughtReachesTheOthers) {
  Program program(
      Fusion::parse(kLine + "input table: f32[4]\nb = index_select(table, 0, 4 - iota([x], 0, i64) "
                            "% 4 - iota([x], 0, i64) // 4)\noutput b on m[x]"),
      world);
  program(testing::seeded_inputs(world, program.prepare()));
  EXPECT_THAT(error_of([&] { world.synchronize(); }),
              HasSubstr(world.rank() == 0 ? "id 4 is out of range" : "no error"));
  EXPECT_THAT(error_of([&] { world.barrier(); }),
              HasSubstr(world.size() > 1 ? "index_select of table: id 4" : "no error"));
  all_reduce(world, 5);
}

MESHFUSE_TEST(Errors, MemoryThatTheDeviceLacksIsRefused) {
  const TensorSpec spec = {DType::F32, {4}, on(Mesh("m", {{"x", std::nullopt}}), "[_]")};
  const Tensor own(world, spec);
  EXPECT_THAT(
      error_of([&] { Tensor::borrow(world, spec, own.data().get(), {4}, {int64_t{1} << 50}); }),
      HasSubstr("which is not memory of device"));
  EXPECT_THAT(error_of([&] { Tensor::borrow(world, spec, own.data().get(), {4}, {INT64_MAX}); }),
              HasSubstr("overflows 64 bits"));
  float on_host[4] = {};
  EXPECT_THAT(error_of([&] { Tensor::borrow(world, spec, on_host, {4}); }),
              HasSubstr(world.device() == "host" ? "no error" : "not memory of device cuda"));
}

MESHFUSE_TEST(Threads, EachWithAWorldOfItsOwnKeepTheirMessagesApart) {
  const World worlds[] = {world, world.duplicate()};
  std::vector<std::tuple<Plan, Tensors, Array>> jobs;
  for (const World& own : worlds) {
    const Fusion fusion = Fusion::parse(
        kLine +
        "input a: i32[8 * x, 8 * x] on m[x, _]\nb = transpose(a, 0, 1)\noutput b on m[x, _]");
    const Plan plan = Program(fusion, own).prepare();
    const Tensors inputs = {
        {"a", testing::seeded(own, plan.inputs().at("a"), std::to_string(jobs.size()))}};
    plan.run(inputs);
    jobs.emplace_back(plan, inputs,
                      reference(fusion, {{"a", unshard(inputs.at("a"))}}, plan.sizes()).at("b"));
  }
  // The ranks start the two in opposite orders.
  const auto work = [&](int job) {
    std::this_thread::sleep_for(std::chrono::milliseconds((job + world.rank()) % 2 * 20));
    const auto& [plan, inputs, expected] = jobs[job];
    for (int call = 0; call < 10; ++call) testing::expect_close(plan.run(inputs).at("b"), expected);
  };
  std::future<void> other = std::async(std::launch::async, work, 1);
  work(0);
  other.get();
  worlds[1].barrier();
}

TEST(Threads, TakeTurnsAtOneWorld) {
  if (launcher_rank()) GTEST_SKIP() << "it needs a world of one rank";
  const World world = World::join({.device = suite_options().device});
  const auto work = [&](int size) {
    for (int more = 0; more < 5; ++more)
      run_checked(world, "input a: f32[N, 7]\nb = softmax(a, 0) + sum(a, [1], true)\noutput b",
                  {{"N", size + more}});
  };
  std::future<void> other = std::async(std::launch::async, work, 100);
  work(200);
  other.get();
  EXPECT_GE(world.counters().launches, 10);
}

MESHFUSE_TEST(Objects, EndInAnyOrder) {
  std::vector<int> order = sequence(4);
  for (int round = 0; round < 24; round += world.device() == "host" && world.size() <= 2 ? 1 : 7) {
    auto own = std::make_shared<World>(world.duplicate());
    auto program = std::make_shared<Program>(
        Fusion::parse(kLine + "input a: f32[8 * x, 8] on m[x, _]\nb = fft(a, 0)\noutput b"), *own);
    auto plan = std::make_shared<Plan>(program->prepare());
    auto tensors = std::make_shared<Tensors>(plan->run(testing::seeded_inputs(*own, *plan)));
    std::shared_ptr<void> objects[] = {std::move(own), std::move(program), std::move(plan),
                                       std::move(tensors)};
    for (const int position : order) objects[position].reset();
    std::ranges::next_permutation(order);
  }
  EXPECT_EQ(error_of([&] { world.barrier(); }), "no error");
}

TEST(Objects, OutliveTheirLaunch) {
  if (launcher_rank() || suite_options().ranks < 2) GTEST_SKIP() << "it needs several thread ranks";
  std::optional<Plan> plan;
  launch(suite_options(), [&](const World& world) {
    const Plan own = all_reduce(world, 8);
    if (world.rank() == 0) plan = own;
  });
  EXPECT_THAT(error_of([&] { plan->run(); }), HasSubstr("the world's other ranks have ended"));
}

}  // namespace
}  // namespace meshfuse
