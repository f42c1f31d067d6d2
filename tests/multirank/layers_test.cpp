// Transformer layers, from plain ops and from the library, forward and backward.
#include "base/dtype_traits.h"
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

const std::string kHeads = R"(
    qkv = reshape(linear(n, wqkv, bqkv), [2, T, 16, -1])
    q = transpose(slice(qkv, 3, 0, E // 16), 1, 2)
    k = transpose(slice(qkv, 3, E // 16, E // 8), 1, 2)
    v = transpose(slice(qkv, 3, E // 8, 3 * E // 16), 1, 2)
    heads = attention(q, k, v, true)
    attended = linear(reshape(transpose(heads, 1, 2), [2, T, E]), wo, bo)
)";

const std::string kWeights = R"(
    input wqkv: bf16[3 * E, E] on m[x, _]
    input bqkv: bf16[3 * E] on m[x]
    input wo: bf16[E, E] on m[_, x]
    input bo: bf16[E] on m[_]
)";

std::string block_text(const std::string& split) {
  return kLine + kWeights +
         formatted(R"(
    input a: bf16[2, T, E] on m[_, {0}, _]
    input up: bf16[4 * E, E] on m[x, _]
    input down: bf16[E, 4 * E] on m[_, x]
    input w: bf16[E] on m[_]
    input b: bf16[E] on m[_]
    n = layer_norm(a, w, b, 1e-5){1}
    h = a + attended
    y = h + linear(gelu(linear(layer_norm(h, w, b, 1e-5), up)), down)
    output y
)",
                   split, kHeads);
}

const Sizes kFullSize = {{"T", 128}, {"E", 768}};

MESHFUSE_TEST(Layers, KeepHeadsSplitThroughReshapesAndSlices) {
  if (16 % world.size() != 0) GTEST_SKIP() << "the ranks must divide 16 heads";
  const std::string text =
      kLine + kWeights + "input a: bf16[2, T, E]\nn = a * 0.02" + kHeads + "output attended";
  const Explanation plan = explain_text(text, world.size(), kFullSize);
  EXPECT_EQ(layout_of(plan, "heads"), "m[_, x, _, _] order(0, 2, 1, 3)");
  EXPECT_EQ(collective_names(plan), if_sharded(world, "all_reduce"));
  run_checked(world, text, {{"T", 8}, {"E", 128}});
}

TEST(Layers, GiveGradientsTheLayoutsOfTheirTensors) {
  for (const std::string split : {"x", "_"}) {
    std::string text =
        block_text(split) +
        formatted("input g: bf16[2, T, E] on m[_, {}, _]\nloss = sum(y * g, [0, 1, 2])\n", split);
    const std::vector<std::string> names = {"a",  "wqkv", "bqkv", "wo", "bo",
                                            "up", "down", "w",    "b"};
    for (const std::string& name : names)
      text += formatted("d{0} = grad(loss, {0})\noutput d{0}\n", name);
    const Explanation plan = explain_text(text, 4, kFullSize);
    EXPECT_EQ(layout_of(plan, "n"), "m[_, " + split + ", _]");
    EXPECT_EQ(layout_of(plan, "heads"), "m[_, x, _, _] order(0, 2, 1, 3)");
    for (const std::string& name : names)
      EXPECT_EQ(layout_of(plan, "d" + name), layout_of(plan, name));
  }
}

// Small enough weights keep the block's values tame.
Tensors small_inputs(const World& world, const Plan& plan) {
  Tensors inputs;
  for (const auto& [name, spec] : plan.inputs()) {
    const Array array = unshard(testing::seeded(world, spec, name, 11));
    for (int64_t i = 0; i < array.elements() && is_floating(spec.type); ++i)
      array.set(i, array.get(i) * 0.1);
    inputs.emplace(name, shard(array, spec.layout, world));
  }
  return inputs;
}

const nn::BlockSpec kLlama = {
    .attention = {{6, 3, 4}, nn::Rope{100, 2, 1, 4, 16}}, .hidden = 19, .dropout = 0.2};
const nn::BlockSpec kGpt2 = {{{4, 1, 2}, std::nullopt, true, true}, 9, false, false, true};

MESHFUSE_TEST(Layers, MatchTheReferenceBackwardOnEveryMesh) {
  for (const bool sequence : {false, true}) {
    const nn::BlockSpec& block = sequence == (world.size() % 3 == 0) ? kGpt2 : kLlama;
    const int data = world.size() % 4 == 0 && sequence ? 2 : 1;
    Fusion fusion;
    nn::Layers layers(fusion,
                      nn::Parallelism::of(world.size(), block.attention.heads, data, sequence),
                      DType::F32, full(fusion, {}, 7, DType::I64));
    const Value ids = fusion.input("ids", DType::I32, {3, 5}, layers.by_batch(2));
    const Value loss =
        nn::mean_cross_entropy(layers.decoder(ids, {block, 1, 10, 11, 5, sequence}), ids);
    fusion.output("loss", loss);
    for (const auto& [name, weight] : layers.parameters())
      fusion.output(name + "_gradient", grad(loss, weight));
    const Plan plan = Program(fusion, world).prepare();
    testing::run_checked(fusion, plan, small_inputs(world, plan));
  }
}

MESHFUSE_TEST(Layers, DecodeStepAfterStepWithOnePlan) {
  const nn::BlockSpec block = {.attention = {{6, 3, 16}, nn::Rope()}, .hidden = 40};
  for (const int64_t tokens : {1, 3}) {
    Fusion fusion;
    nn::Layers layers(fusion, nn::Parallelism::of(world.size(), block.attention.heads),
                      DType::BF16);
    const Value lengths = fusion.input("lengths", DType::I32, {2});
    const Value x = fusion.input("x", DType::BF16, {2, tokens, 24}, layers.residual());
    fusion.output("y", layers.block("block", x, block, nn::Cache{20, lengths}));
    fusion.output_into("next", lengths + tokens, lengths);
    const Plan plan = Program(fusion, world).prepare();
    Tensors inputs = small_inputs(world, plan);
    inputs.at("lengths") =
        shard(array_of(DType::I32, {2}, {1, 6}), plan.inputs().at("lengths").layout, world);
    const Counters before = world.counters();
    for (int step = 0; step < 5; ++step) testing::run_checked(fusion, plan, inputs);
    EXPECT_EQ(world.counters().compiles, before.compiles);
    EXPECT_TRUE(world.size() > 1 || world.counters().replays > before.replays);
  }
}

std::string collectives_of_block(const nn::Parallelism& parallelism, int64_t tokens,
                                 bool backward) {
  Fusion fusion;
  nn::Layers layers(fusion, parallelism, DType::BF16);
  const auto input = [&](const char* name) {
    return fusion.input(name, DType::BF16, {2, tokens, 4096}, layers.residual());
  };
  const Value x = input("x");
  const Value y =
      layers.block("block", x, {.attention = {{32, 8, 128}, nn::Rope()}, .hidden = 14336});
  fusion.output("y", y);
  if (backward) fusion.output("dx", grad(sum(y * input("g"), {0, 1, 2}), x));
  return collective_names(
      explain_text(fusion.to_string(), parallelism.data * parallelism.kv * parallelism.share));
}

TEST(Layers, ABlockHasTheCollectivesThatOneWouldWrite) {
  const std::string pairs = "all_gather reduce_scatter all_gather reduce_scatter";
  for (const int64_t tokens : {48, 49152}) {
    for (const int ranks : {2, 3, 8, 16}) {
      EXPECT_EQ(collectives_of_block(nn::Parallelism::of(ranks, {32, 8, 128}), tokens, false),
                "all_reduce all_reduce");
      EXPECT_EQ(collectives_of_block(nn::Parallelism::of(2 * ranks, {32, 8, 128}, 2, true), tokens,
                                     false),
                pairs);
    }
    EXPECT_EQ(collectives_of_block({1, 8}, tokens, true),
              "all_reduce all_reduce all_reduce all_reduce");
    EXPECT_THAT(collectives_of_block({1, 8, 1, true}, tokens, true), Not(HasSubstr("all_reduce")));
  }
}

TEST(Layers, KeyHeadsReplicateOnlyWhereTheyAreTooFew) {
  const auto axes = [](int ranks, int64_t queries, int64_t keys) {
    const nn::Parallelism split = nn::Parallelism::of(ranks, {queries, keys, 8});
    return std::pair(split.kv, split.share);
  };
  EXPECT_EQ(axes(4, 32, 8), std::pair(4, 1));
  EXPECT_EQ(axes(16, 32, 8), std::pair(8, 2));
  EXPECT_EQ(axes(4, 8, 1), std::pair(1, 4));
}

MESHFUSE_TEST(Layers, SampleWithTheChancesThatAreAskedFor) {
  constexpr int kDraws = 1500;
  const Array logits =
      array_of(DType::F32, {kDraws, 5},
               {std::log(1.0), std::log(64.0), -HUGE_VAL, std::log(9.0), std::log(16.0)});
  // At temperature 2 the chances are 1, 8, 0, 3 and 4 sixteenths.
  const std::pair<nn::Sampling, std::vector<double>> cases[] = {
      {{2}, {1 / 16., 8 / 16., 0, 3 / 16., 4 / 16.}},
      {{2, 3}, {0, 8 / 15., 0, 3 / 15., 4 / 15.}},
      {{2, 0, 0.7}, {0, 8 / 12., 0, 0, 4 / 12.}},
      {{0}, {0, 1, 0, 0, 0}}};
  for (const auto& [sampling, chances] : cases) {
    Fusion fusion = Fusion::parse(kLine + "input logits: f32[1500, 5] on m[_, x]");
    fusion.output("ids", nn::sample({fusion.graph(), 0}, sampling, 3));
    const std::vector<double> ids =
        elements_of(run_on(world, fusion.to_string(), {{"logits", logits}}).at("ids"));
    for (size_t id = 0; id < chances.size(); ++id) {
      EXPECT_NEAR(static_cast<double>(std::ranges::count(ids, id)) / kDraws, chances[id],
                  chances[id] > 0 ? 0.04 : 0);
    }
  }
}

}  // namespace
}  // namespace meshfuse
