// Ops that make a tensor from its elements' global indices.
#include "ir/ops/family.h"
#include "scalar/philox.h"

namespace meshfuse {
namespace {

void infer_iota(Node& node, const Graph& /*graph*/) {
  node.shape = node.integers[0];
  checked_dim(node.integers[1][0], node.shape);
}

void evaluate_iota(const Node& node, const Graph& /*graph*/, const std::vector<Array>& /*operands*/,
                   const Array& result) {
  std::vector<int64_t> counts(node.shape.size());
  counts[checked_dim(node.integers[1][0], node.shape)] = 1;
  for_each_element(result.shape(), {counts}, [&](int64_t position, const Offsets& at) {
    write_number(node.type, at[0], element_at(result, position));
  });
}

void infer_random_bits(Node& node, const Graph& graph) {
  const Node& seed = graph[node.operands[0]];
  MF_USER_CHECK(category_of(seed.type) == Category::Integer && seed.shape.empty(),
                "the seed must be one integer, not {}{}", name_of(seed.type),
                bracketed(seed.shape));
  node.shape = node.integers[0];
  node.type = DType::I32;
}

void evaluate_random_bits(const Node& /*node*/, const Graph& /*graph*/,
                          const std::vector<Array>& operands, const Array& result) {
  const int64_t seed = std::get<int64_t>(read_number(operands[0].type(), operands[0].data()));
  for_each_element(result.shape(), {}, [&](int64_t position, const Offsets& /*at*/) {
    write_number(DType::I32, int64_t{philox(seed, position / 4).at(position % 4)},
                 element_at(result, position));
  });
}

}  // namespace

std::vector<Op> create_ops() {
  using enum Parameter::Kind;
  const Parameter shape = {"shape", Integers};
  return {{"iota",
           OpKind::Iota,
           {shape, {"dim", Integer}, {"type", Type}},
           infer_iota,
           nullptr,
           evaluate_iota},
          {"random_bits",
           OpKind::Random,
           {shape, {"seed"}},
           infer_random_bits,
           broadcast_factors,
           evaluate_random_bits}};
}

}  // namespace meshfuse
