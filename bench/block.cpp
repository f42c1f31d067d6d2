// Times a Llama-3-8B-shaped block in bf16 on one rank. bench/block.py runs it beside PyTorch.
//   block decode|prefill|train ROWS TOKENS SHARES [explain]
// It prints microseconds for a call and the bytes of device memory that it holds, or the plan.
#include <meshfuse/meshfuse.h>

#include <iostream>
#include <print>

namespace {

using namespace meshfuse;

constexpr int64_t kWidth = 4096;

// With `decode`, each row adds one token to its `tokens - 1` in the cache.
Fusion block_of(const std::string& mode, int64_t rows, int64_t tokens, int64_t shares) {
  const nn::BlockSpec spec = {.attention = {{32 / shares, 8 / shares, 128}, nn::Rope{500000}},
                              .hidden = 14336 / shares};
  Fusion fusion;
  nn::Layers layers(fusion, {}, DType::BF16);
  const Value x = fusion.input("x", DType::BF16, {rows, mode == "decode" ? 1 : tokens, kWidth},
                               layers.residual());
  std::optional<nn::Cache> cache;
  if (mode == "decode") cache = {tokens, fusion.input("lengths", DType::I32, {rows})};
  const Value y = layers.block("block", x, spec, cache);
  fusion.output("y", y);
  if (mode != "train") return fusion;
  const Value loss =
      sum(y * fusion.input("adjoint", DType::BF16, x.shape(), layers.residual()), {0, 1, 2});
  fusion.output("x_gradient", grad(loss, x));
  for (const auto& [name, weight] : layers.parameters())
    fusion.output(name + "_gradient", grad(loss, weight));
  return fusion;
}

// As a model has them: a GPU's speed depends on the bits that it multiplies.
Tensor drawn(const World& world, const TensorSpec& spec, int64_t seed, int64_t length) {
  Fusion fusion;
  const std::vector<Size> shape(spec.shape.begin(), spec.shape.end());
  fusion.output("a",
                spec.type == DType::I32
                    ? full(fusion, shape, length, spec.type)
                    : normal(fusion, shape, seed, spec.type) * (shape.size() == 2 ? 0.02 : 1),
                spec.layout);
  return Program(fusion, world)({}).at("a");
}

}  // namespace

int main(int count, char** words) try {
  if (count < 5) throw UsageError("usage: block decode|prefill|train ROWS TOKENS SHARES [explain]");
  const int64_t tokens = std::stoll(words[3]);
  const Fusion fusion = block_of(words[1], std::stoll(words[2]), tokens, std::stoll(words[4]));
  if (count > 5) return std::print("{}", explain(fusion).to_json()), 0;
  launch({}, [&](const World& world) {
    Plan plan = Program(fusion, world).prepare();
    int64_t seed = 0;
    for (const auto& [name, spec] : plan.inputs())
      plan.bind_input(name, drawn(world, spec, ++seed, tokens));
    const double time = time_calls(world, [&] { plan.run(); }).median;
    std::println("{} {}", time, world.counters().arena_bytes);
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
