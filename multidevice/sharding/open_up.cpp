#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "sharding/passes.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

// Any layout can be written on merged dimensions, so a move between two of those is direct.
void open_up_reshape(Node& node, Graph& result) {
  const std::vector<Size>& from = result[node.operands[0]].shape;
  const Shape to = values_of(node.shape);
  if (product(to) == 0) return;
  const Shape merged = merged_shape(values_of(from), to);
  const auto count = [](const Shape& shape) {
    return std::ssize(shape) - std::ranges::count(shape, 1);
  };
  if (count(merged) == count(to) || count(merged) == count(values_of(from))) return;
  const bool is_named = std::ranges::any_of(from, &Size::is_run_time);
  Node half = node.bare();
  half.shape.clear();
  for (const int64_t size : merged) half.shape.push_back(is_named ? Size::at_run_time(size) : size);
  half.integers = {half.shape};
  node.operands = {result.append(std::move(half))};
}

// cuBLASLt takes a bias of the result's type.
void open_up_product(Node& node, Graph& result) {
  Node half = node.bare();
  half.type = DType::F32;
  if (half.operands.size() > 2) {
    Node bias = half;
    bias.op = &find_op("cast");
    bias.operands = {half.operands[2]};
    bias.shape = result[half.operands[2]].shape;
    half.operands[2] = result.append(std::move(bias));
  }
  node.op = &find_op("cast");
  node.operands = {result.append(std::move(half))};
}

}  // namespace

Graph open_up_ops(const Graph& graph) {
  const auto is_single = [](const Mesh& mesh) { return mesh.size() == 1; };
  if (std::ranges::all_of(graph.meshes, is_single)) return graph;
  Graph result;
  rewrite(graph, result, [&](Node node) {
    if (node.op->kind == OpKind::Reshape) open_up_reshape(node, result);
    if (node.op->kind == OpKind::Matmul && node.type == DType::F16) open_up_product(node, result);
    return result.append(std::move(node));
  });
  return result;
}

}  // namespace meshfuse
