// Trains a small transformer on a data x tensor mesh, to continue sequences that count in steps.
// Weights, data and dropout depend on global indices alone, so every mesh gives the same losses.

#include <print>

#include "options.h"

namespace {

using namespace meshfuse;

constexpr int64_t kRows = 8, kTokens = 24;
const nn::DecoderSpec kSpec = {
    .block = {.attention = {.heads = {6, 2, 8}, .rope = nn::Rope()}, .hidden = 100, .dropout = 0.1},
    .layers = 2,
    .width = 48,
    .vocabulary = 29};

struct Options {
  int steps = 100, data = 1;
  bool sequence = false;
};

Value loss_at(const Value& step, const Fusion& fusion, nn::Layers& layers) {
  const Value drawn =
      cast(uniform(fusion, {kRows, 2}, step, DType::F32) * kSpec.vocabulary, DType::I32);
  const Value stride = 1 + mod(slice(drawn, 1, 1, 2), 3);
  const Value counted = slice(drawn, 1, 0, 1) + stride * iota(fusion, {kTokens}, 0, DType::I32);
  const auto ids = [&](const Value& number) {
    return mod(number, kSpec.vocabulary).pin(layers.by_batch(2));
  };
  return nn::mean_cross_entropy(layers.decoder(ids(counted), kSpec), ids(counted + stride));
}

// One step of Adam, in place. Its moments and a copy of each weight are f32.
void add_update(const std::string& name, const Value& weight, const Value& gradient,
                const Value& step, const Layout& layout, Fusion& fusion) {
  const auto state = [&](const std::string& suffix) {
    return fusion.input(name + suffix, DType::F32, weight.shape(), layout);
  };
  const Value exact = state("_exact");
  const Value mean = state("_mean");
  const Value square = state("_square");
  const Value wide = cast(gradient, DType::F32);
  const Value next_mean = 0.9 * mean + 0.1 * wide;
  const Value next_square = 0.99 * square + 0.01 * wide * wide;
  const Value next = exact - 3e-3 * next_mean / (1 - pow(0.9, step)) /
                                 (sqrt(next_square / (1 - pow(0.99, step))) + 1e-6);
  fusion.output_into(name + "_next", cast(next, weight.type()), weight);
  fusion.output_into(name + "_next_exact", next, exact);
  fusion.output_into(name + "_next_mean", next_mean, mean);
  fusion.output_into(name + "_next_square", next_square, square);
}

// Norms start as ones and matrices at random.
Tensors first_weights(const nn::Layers& layers, const World& world) {
  Fusion fusion;
  int64_t seed = 0;
  for (const auto& [name, weight] : layers.parameters()) {
    const Value value = weight.shape().size() == 1
                            ? full(fusion, weight.shape(), 1, DType::F32)
                            : 0.1 * normal(fusion, weight.shape(), --seed, DType::F32);
    fusion.output(name, cast(value, weight.type()), weight.layout());
    fusion.output(name + "_exact", value, weight.layout());
  }
  return Program(fusion, world)({});
}

void train(const Options& options, const World& world, DType type) {
  Fusion fusion;
  const Value step = fusion.scalar("step", DType::I64);
  nn::Layers layers(fusion,
                    nn::Parallelism::of(world.size(), kSpec.block.attention.heads, options.data,
                                        options.sequence),
                    type, step);
  const Value loss = loss_at(step, fusion, layers);
  fusion.output("loss", loss);
  for (const auto& [name, weight] : layers.parameters())
    add_update(name, weight, grad(loss, weight), step, weight.layout(), fusion);

  Plan plan = Program(fusion, world).prepare();
  const Tensors weights = first_weights(layers, world);
  for (const auto& [name, spec] : plan.inputs())
    plan.bind_input(name, weights.contains(name) ? weights.at(name) : Tensor::zeros(world, spec));
  for (int64_t number = 1; number <= options.steps; ++number) {
    const double value = unshard(plan.run({}, {{"step", number}}).at("loss")).get(0).real();
    if (world.rank() == 0) std::println("step {} loss {:.6f}", number, value);
  }
}

}  // namespace

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape)
  Options options;
  CLI::App app("Trains a small transformer.", "train");
  app.add_option("--steps", options.steps)->check(CLI::PositiveNumber);
  app.add_option("--data", options.data, "Ranks along the data axis; the rest split the tensors");
  app.add_flag("--sequence", options.sequence, "Splits norms, dropout and residuals by token");
  return run_example(app, count, words,
                     [&](const World& world, DType type) { train(options, world, type); });
}
