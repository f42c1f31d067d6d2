// Inputs made from global indices.
#include <numbers>

#include "meshfuse/testing.h"
#include "runtime/executor.h"

namespace meshfuse::testing {
namespace {

// For each value that ids come from, the smallest dimension that they index; 0 for other values.
std::vector<int64_t> id_limits(const Graph& graph) {
  std::vector<int64_t> limits(graph.size());
  for (ValueId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    for (size_t k = 0; k < node.operands.size(); ++k) {
      int64_t limit = limits[id];
      if (k == 1 && node.op->kind == OpKind::Lookup)
        limit = graph[node.operands[0]].shape[dim_of(node, graph)].value();
      if (k == 1 && node.op->kind == OpKind::SegmentParts) limit = node.integers[1][0].value();
      int64_t& known = limits[node.operands[k]];
      if (limit > 0 && (known == 0 || limit < known)) known = limit;
    }
  }
  return limits;
}

uint64_t scramble(uint64_t bits) {
  for (const uint64_t factor : {0x9E3779B97F4A7C15ULL, 0xD6E8FEB86659FD93ULL})
    bits = (bits ^ bits >> 32) * factor;
  return bits ^ bits >> 29;
}

// The bits of one real or integer element.
uint64_t draw(const DTypeTraits& type, int bits, uint64_t random) {
  if (type.category == Category::Boolean) return random & 1;
  if (type.category == Category::Integer) return random % 201 - (type.type == DType::U8 ? 0 : 100);
  const uint64_t bias = (uint64_t{1} << (bits - type.fraction_bits - 2)) - 1;
  const uint64_t fraction_and_exponent = random & ((uint64_t{4} << type.fraction_bits) - 1);
  return (random >> 63 << (bits - 1)) + ((bias - 2) << type.fraction_bits) + fraction_and_exponent;
}

}  // namespace

Tensor seeded(const World& world, const TensorSpec& spec, const std::string& seed,
              int64_t id_limit) {
  uint64_t key = 1;
  for (const char letter : seed) key = scramble(key + static_cast<unsigned char>(letter));
  Tensor tensor(world, spec);
  if (const int addend = addend_index(tensor.layout(), world.rank()); addend > 0)
    key = scramble(key + addend);
  const DTypeTraits& type = traits(spec.type);
  const int parts = type.category == Category::Complex ? 2 : 1;
  const int size = type.size / parts;
  // Steps that share no factor with the range visit every id before they repeat one.
  const uint64_t ids = type.category == Category::Integer
                           ? std::min<uint64_t>(id_limit, uint64_t{1} << (8 * size - 1))
                           : 0;
  auto step = static_cast<uint64_t>(static_cast<double>(ids) / std::numbers::phi);
  while (ids > 0 && std::gcd(step, ids) != 1) ++step;
  tensor.write([&](int64_t position, int64_t count, std::byte* elements) {
    for (int64_t i = 0; i < count * parts; ++i) {
      const uint64_t bits =
          ids > 0 ? static_cast<uint64_t>(
                        (key + static_cast<unsigned __int128>(position + i) * step) % ids)
                  : draw(type, 8 * size, scramble(key + position * parts + i));
      for (int byte = 0; byte < size; ++byte)
        elements[i * size + byte] = static_cast<std::byte>(bits >> (8 * byte));
    }
  });
  return tensor;
}

Tensors seeded_inputs(const World& world, const Plan& plan) {
  Tensors inputs;
  const Graph& graph = plan.executor().shared().graph;
  const std::vector<int64_t> limits = id_limits(graph);
  for (const ValueId input : graph.inputs) {
    const std::string& name = graph[input].name;
    inputs.emplace(name, seeded(world, plan.inputs().at(name), name, limits[input]));
  }
  return inputs;
}

}  // namespace meshfuse::testing
