// Ops that rearrange a tensor's dimensions.
#include <algorithm>
#include <cstring>

#include "ir/ops/family.h"

namespace meshfuse {
namespace {

// For each dimension of the result, the operand's dimension.
std::vector<int> permutation_of(const Node& node, const Node& operand) {
  std::vector<int> dims = sequence(operand.shape.size());
  if (node.op->name == "transpose") {
    std::swap(dims[checked_dim(node.integers[0][0], operand.shape)],
              dims[checked_dim(node.integers[1][0], operand.shape)]);
    return dims;
  }
  std::vector<int> listed;
  for (const Size& dim : node.integers[0]) listed.push_back(checked_dim(dim, operand.shape));
  MF_USER_CHECK(std::ranges::is_permutation(listed, dims),
                "{} must list each dimension of shape {} once", bracketed(node.integers[0]),
                bracketed(operand.shape));
  return listed;
}

void infer_permute(Node& node, const Graph& graph) {
  const Node& operand = graph[node.operands[0]];
  node.type = operand.type;
  node.shape = picked(operand.shape, permutation_of(node, operand));
}

Factors permute_factors(const Node& node, const Graph& graph, size_t operand) {
  const std::vector<int> dims = permutation_of(node, graph[node.operands[operand]]);
  Factors factors(dims.size());
  for (const int d : sequence(dims.size())) factors[dims[d]] = d;
  return factors;
}

void evaluate_permute(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                      const Array& result) {
  const std::vector<int64_t> own = row_major_strides(operands[0].shape());
  std::vector<int64_t> strides;
  for (const int dim : permutation_of(node, graph[node.operands[0]])) strides.push_back(own[dim]);
  const int size = size_of(node.type);
  const std::byte* from = operands[0].data();
  std::byte* to = result.data();
  for_each_element(result.shape(), {strides}, [&](int64_t position, const Offsets& at) {
    std::memcpy(to + position * size, from + at[0] * size, size);
  });
}

void infer_reshape(Node& node, const Graph& graph) {
  const Node& operand = graph[node.operands[0]];
  const std::vector<Size>& asked = node.integers[0];
  const auto count = [](const std::vector<Size>& shape) {
    Size elements = 1;
    for (const Size& size : shape) elements = size.is(-1) ? elements : elements * size;
    return elements;
  };
  node.type = operand.type;
  node.shape = asked;
  const auto open = std::ranges::find(node.shape, Size(-1));
  if (open != node.shape.end()) {
    MF_USER_CHECK(std::ranges::count(asked, Size(-1)) == 1 && !count(asked).is(0),
                  "{} does not say what size -1 stands for", bracketed(asked));
    *open = count(operand.shape) / count(asked);
  }
  check_shape(node.shape);
  MF_USER_CHECK(may_be_equal(count(node.shape), count(operand.shape)),
                "shape {} has {} elements, which do not make shape {}", bracketed(operand.shape),
                count(operand.shape).to_string(), bracketed(asked));
}

std::optional<Value> reshape_gradient(const Pullback& at) {
  return reshape(at.adjoint, at.operand(0).shape());
}

std::optional<Value> permute_gradient(const Pullback& at) {
  const std::vector<int> back = mapped(permute_factors(at.node, at.graph(), 0),
                                       [&](const std::optional<int>& dim) { return *dim; });
  return permute(at.adjoint, back);
}

}  // namespace

std::vector<Op> shape_ops() {
  using enum Parameter::Kind;
  const auto move = [](std::string_view name, std::vector<Parameter> parameters) {
    return Op{name,
              OpKind::Move,
              std::move(parameters),
              infer_permute,
              permute_factors,
              evaluate_permute,
              permute_gradient};
  };
  return {{.name = "reshape",
           .kind = OpKind::Reshape,
           .parameters = {{"a"}, {"shape", Integers}},
           .infer = infer_reshape,
           .evaluate = evaluate_copy,
           .gradient = reshape_gradient},
          move("transpose", {{"a"}, {"i", Integer}, {"j", Integer}}),
          move("permute", {{"a"}, {"dims", Integers}})};
}

}  // namespace meshfuse
