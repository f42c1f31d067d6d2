// The calls around a program: tensors, plans, files, and errors that every rank must see.
#include <atomic>
#include <cstring>
#include <filesystem>
#include <thread>

#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

constexpr const char* kSlab =
    "mesh m = (x: *)\ninput a: f32[N, M] on m[x, _]\nb = transpose(a, 0, 1)\noutput b on m[x, _]";

Layout layout_of(std::string_view text) { return on(Mesh("m", {{"x", std::nullopt}}), text); }

// A share that has one row too few on the last rank.
Tensor short_on_last_rank(const World& world, const Tensor& whole) {
  LocalShape sizes = whole.local_shape();
  sizes[0] -= world.rank() == world.size() - 1 ? 1 : 0;
  return Tensor::borrow(world, {whole.type(), whole.shape(), whole.layout()}, whole.data().get(),
                        sizes);
}

MESHFUSE_TEST(Calls, ShardAndUnshardAreInverses) {
  const Array global = iota_array(DType::I32, {11, 7});
  for (const char* layout : {"[x, _]", "[_, x:cyclic(2)] order(1, 0)", "[_, _] halo(1, 2)"}) {
    const Array back = unshard(shard(global, layout_of(layout), world));
    EXPECT_EQ(std::memcmp(back.data(), global.data(), global.elements() * 4), 0) << layout;
  }
}

MESHFUSE_TEST(Calls, ExpectCloseNamesTheRankAndIndex) {
  const Shape shape = {int64_t{2} * world.size(), 3};
  const Array expected = iota_array(DType::F32, shape);
  const Tensor actual = shard(expected, layout_of("[x, _]"), world);
  expected.set(expected.elements() - 2, 0.5);
  EXPECT_THAT(
      error_of([&] { testing::expect_close(actual, expected, {1e-3}); }),
      HasSubstr(formatted("global index [{}, 1] on rank {} is", shape[0] - 1, world.size() - 1)));
}

MESHFUSE_TEST(Calls, CheckedRunsFindReplicasThatDiffer) {
  if (world.size() == 1) GTEST_SKIP() << "one rank has no replica";
  const Fusion fusion = Fusion::parse("mesh m = (x: *)\ninput a: f32[4]\nb = -a\noutput b");
  const Plan plan = Program(fusion, world).prepare();
  const Tensors inputs = {
      {"a", testing::seeded(world, plan.inputs().at("a"), std::to_string(world.rank()))}};
  EXPECT_THAT(error_of([&] { testing::expect_reference(fusion, {}, inputs, plan.run(inputs)); }),
              HasSubstr("replicas of input a differ"));
}

MESHFUSE_TEST(Calls, InputsMayHaveAnyStridesOnEachRank) {
  const Fusion fusion = Fusion::parse(kSlab);
  Program program(fusion, world);
  const std::vector<std::string> views = {"", "order(1, 0)", "padding(0, 3) offset(1)",
                                          "strides(-100, 2) offset(5000)"};
  for (size_t round = 0; round < views.size(); ++round) {
    const Layout layout = layout_of("[x, _] " + views[(round + world.rank()) % views.size()]);
    const Tensors inputs = {{"a", testing::seeded(world, {DType::F32, {48, 40}, layout}, "a")}};
    testing::expect_reference(fusion, {}, inputs, program(inputs));
  }
}

MESHFUSE_TEST(Calls, KernelsOfOneSourceServeEveryAlignment) {
  const Fusion fusion = Fusion::parse(kLine + R"(input a: i32[8, 8, 8] order(1, 2, 0)
      b = a + a
      c = b - max(b, [1], true) on m[_, _, x:cyclic(2)]
      d = c + b
      output d on m[_, x, _])");
  const Plan plan = Program(fusion, world).prepare();
  TensorSpec spec = plan.inputs().at("a");
  for (const int offset : {1, 2, 3}) {
    spec.layout.offset = offset;
    testing::run_checked(fusion, plan, {{"a", testing::seeded(world, spec, "a")}});
  }
}

MESHFUSE_TEST(Calls, APlanUsesWhatIsBoundToIt) {
  const Fusion fusion = Fusion::parse(kSlab);
  Plan plan = Program(fusion, world).prepare({{"N", 48}, {"M", 72}});
  EXPECT_EQ(plan.workspace_bytes() > 0, world.size() > 1 && world.transport() != "peer");
  const int64_t compiles = world.counters().compiles;
  const Tensors inputs = testing::seeded_inputs(world, plan);
  const Tensor output(world, plan.outputs().at("b"));
  const Tensor workspace(world, {DType::U8, {plan.workspace_bytes()}, layout_of("[_]")});
  plan.bind_input("a", inputs.at("a"));
  plan.bind_output("b", output);
  plan.bind_workspace(workspace.data().get(), plan.workspace_bytes());
  EXPECT_EQ(plan.run().at("b").data(), output.data());
  testing::expect_reference(fusion, {}, inputs, {{"b", output}});
  EXPECT_EQ(world.counters().compiles, compiles);
  EXPECT_THAT(error_of([&] { plan.bind_output("b", inputs.at("a")); }),
              HasSubstr("output b: it is f32[48, 72], but the plan is for f32[72, 48]"));
}

MESHFUSE_TEST(Calls, WhatARunWritesMayOverlapNothing) {
  if (world.size() > 1) GTEST_SKIP() << "it would stop a world of several ranks";
  const Plan plan =
      Program(Fusion::parse("input a: f32[64]\nb = -a\nschedule b: cut()\nc = -b\noutput c"), world)
          .prepare();
  const Tensors inputs = testing::seeded_inputs(world, plan);
  Plan onto_input = plan;
  onto_input.bind_output("c", inputs.at("a"));
  EXPECT_EQ(error_of([&] { onto_input.run(inputs); }), "c is written, but overlaps a in memory");
  Plan within_input = plan;
  within_input.bind_workspace(inputs.at("a").data().get(), 256);
  EXPECT_EQ(error_of([&] { within_input.run(inputs); }),
            "the workspace is written, but overlaps a in memory");
}

MESHFUSE_TEST(Calls, NothingWritesHalosOrPadding) {
  const Fusion fusion = Fusion::parse(std::string(kSlab) + " halo(1, 2) padding(0, 1)");
  Plan plan = Program(fusion, world).prepare({{"N", 45}, {"M", 8 * world.size()}});
  const Tensor memory =
      testing::seeded(world, {DType::F32, {10, 50}, layout_of("[_, _]")}, "memory");
  const Array before = unshard(memory);
  plan.bind_output("b", Tensor::borrow(world, plan.outputs().at("b"),
                                       memory.data().get() + 52 * sizeof(float), {8, 45}));
  plan.run(testing::seeded_inputs(world, plan));
  int64_t kept = 0;
  memory.read([&](int64_t position, int64_t count, std::byte* elements) {
    for (int64_t i = 0; i < count; ++i)
      kept += std::memcmp(elements + 4 * i, before.data() + 4 * (position + i), 4) == 0 ? 1 : 0;
  });
  EXPECT_EQ(kept, 10 * 50 - 8 * 45);
}

MESHFUSE_TEST(Calls, AResultIsNotOverwrittenByLaterCalls) {
  const Fusion fusion = Fusion::parse(kSlab);
  Program program(fusion, world);
  std::vector<std::pair<Tensors, Tensors>> calls;
  for (int round = 0; round < 5; ++round) {
    const Tensors inputs = {
        {"a", testing::seeded(world, {DType::F32, {64, 64}, layout_of("[x, _]")},
                              std::to_string(round))}};
    calls.emplace_back(inputs, program(inputs));
  }
  for (const auto& [inputs, outputs] : calls)
    testing::expect_reference(fusion, {}, inputs, outputs);
}

MESHFUSE_TEST(Calls, FilesHoldGlobalTensors) {
  const std::string own = std::filesystem::temp_directory_path() /
                          formatted("meshfuse-{}.safetensors", std::random_device()());
  const std::string path = world.all_gather(own)[0];
  const Arrays arrays = {{"a \"quoted\" name", iota_array(DType::I16, {5, 9})},
                         {"b", iota_array(DType::C64, {3, 4})}};
  Tensors tensors;
  for (const auto& [name, array] : arrays)
    tensors.emplace(name, shard(array, layout_of("[_, x:cyclic(2)] order(1, 0)"), world));
  save_tensors(path, tensors, world);
  const TensorFile file(path);
  for (const auto& [name, array] : arrays) {
    testing::expect_close(
        file.load(name, {array.type(), array.shape(), layout_of("[x, _]")}, world), array);
  }
  if (world.rank() == 0) std::filesystem::remove(path);
}

MESHFUSE_TEST(Errors, AMeshLargerThanTheWorldReachesEveryRank) {
  const std::string text =
      formatted("mesh m = (x: {})\ninput a: f32[4] on m[x]\noutput a", world.size() + 1);
  EXPECT_THAT(
      error_of([&] { Program(Fusion::parse(text), world).prepare(); }),
      HasSubstr(formatted("needs {} ranks, but the world has {}", world.size() + 1, world.size())));
  run_checked(world, kSlab, {{"N", 9}, {"M", 9}});
}

MESHFUSE_TEST(Errors, AWrongShardReachesEveryRankAndLeavesTheWorldUsable) {
  const Tensor a(world, {DType::F32, {int64_t{4} * world.size(), 8}, layout_of("[x, _]")});
  const std::string error = error_of(
      [&] { Program(Fusion::parse(kSlab), world)({{"a", short_on_last_rank(world, a)}}); });
  EXPECT_THAT(error, HasSubstr("input a: the local shape is [3, 8], but this rank's share"));
  EXPECT_EQ(error.starts_with(formatted("rank {}: ", world.size() - 1)), world.size() > 1) << error;
  run_checked(world, kSlab, {{"N", 9}, {"M", 9}});
}

MESHFUSE_TEST(Errors, RanksThatDisagreeSeeTheDifference) {
  if (world.size() == 1) GTEST_SKIP() << "one rank cannot disagree";
  const std::string error = error_of([&] {
    Program(Fusion::parse(kSlab), world)
        .prepare({{"N", world.rank() == 1 ? 1024 : 2048}, {"M", 8}});
  });
  EXPECT_THAT(error, HasSubstr("rank 0 has \"input a: f32[2048, 8] on m[x, _]\" where rank 1 has "
                               "\"input a: f32[1024, 8]"));
}

// These break their world, so each starts its own.
TEST(Errors, AWrongShardInAWarmCallStopsEveryRank) {
  const std::string error = error_of([] {
    launch(suite_options(), [](const World& world) {
      const Tensor a = testing::seeded(
          world, {DType::F32, {int64_t{4} * world.size(), 8}, layout_of("[x, _]")}, "a");
      Program program(Fusion::parse(kSlab), world);
      program({{"a", a}});
      world.barrier();
      program({{"a", short_on_last_rank(world, a)}});
    });
  });
  on_every_rank([&](const World&) { EXPECT_THAT(error, HasSubstr("the local shape is [3, 8]")); });
}

TEST(Errors, AWaitEndsAtTheDeadline) {
  if (launcher_rank() || suite_options().ranks < 2) GTEST_SKIP() << "it needs several thread ranks";
  WorldOptions options = suite_options();
  options.timeout_seconds = 1;
  std::atomic<int> gave_up = 0;
  const auto body = [&](const World& world) {
    const Plan plan =
        Program(Fusion::parse(kSlab), world).prepare({{"N", 4 * world.size()}, {"M", 16}});
    plan.run(testing::seeded_inputs(world, plan));
    while (world.rank() == 0 && gave_up == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const std::shared_ptr<void> count_on_exit(nullptr, [&](void*) { ++gave_up; });
    plan.run(testing::seeded_inputs(world, plan));
  };
  EXPECT_THAT(error_of([&] { launch(options, body); }),
              HasSubstr("gave up after 1 s of waiting for"));
}

// The command tests run this one, to see how a failure is reported.
MESHFUSE_TEST(Suite, DISABLED_FailsOnRankOne) {
  ASSERT_NE(world.rank(), 1);
  world.barrier();
}

}  // namespace
}  // namespace meshfuse
