// Ops that add the slices of a tensor into the slots that their ids name.
#include "ir/ops/family.h"
#include "ir/ops/reduce.h"

namespace meshfuse {
namespace {

// The slots take the place of the ids' dimensions, after a dimension of parts if there are parts.
void infer_segment_sum(Node& node, const Graph& graph) {
  const Node& a = graph[node.operands[0]];
  const Node& ids = graph[node.operands[1]];
  check_ids(ids);
  const int dim = dim_of(node, graph);
  const auto first = a.shape.begin() + dim;
  MF_USER_CHECK(!ids.shape.empty() && std::ssize(ids.shape) <= a.shape.end() - first &&
                    std::equal(ids.shape.begin(), ids.shape.end(), first, may_be_equal),
                "ids of shape {} do not match shape {} from dimension {} on", bracketed(ids.shape),
                bracketed(a.shape), dim);
  node.type = a.type;
  node.shape.assign(a.shape.begin(), first);
  if (node.op->kind == OpKind::SegmentParts) node.shape.push_back(node.integers[2][0]);
  node.shape.push_back(node.integers[1][0]);
  node.shape.insert(node.shape.end(), first + std::ssize(ids.shape), a.shape.end());
}

Factors segment_factors(const Node& node, const Graph& graph, size_t operand) {
  const int count = static_cast<int>(graph[node.operands[operand]].shape.size());
  const std::vector<int> dims = reduced_dims(node, graph);
  Factors factors(count);
  for (int dim = 0; dim < count && operand == 0; ++dim) {
    if (dim < dims.front()) factors[dim] = dim;
    if (dim > dims.back()) factors[dim] = dim + static_cast<int>(node.shape.size()) - count;
  }
  return factors;
}

void evaluate_segment_sum(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                          const Array& result) {
  const std::vector<int> dims = reduced_dims(node, graph);
  const int64_t slots = result.shape()[dims[0]];
  const int64_t inner = row_major_strides(result.shape())[dims[0]];
  std::vector<int64_t> ids(operands[1].elements());
  for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = read_id(node, operands[1], i, slots);
  for_each_line(operands[0], dims, [&](int64_t position, const Line& line) {
    std::vector<Number> totals(slots, round_to(node.type, int64_t{0}));
    for (int64_t i = 0; i < line.size(); ++i)
      totals[ids[i]] = node.op->scalar->evaluate(totals[ids[i]], line.number(i));
    for (int64_t slot = 0; slot < slots; ++slot) {
      write_number(
          node.type, totals[slot],
          element_at(result, (position / inner * slots + slot) * inner + position % inner));
    }
  });
}

Value expand_segment_sum(const GraphPointer& graph, const Op& op, const Arguments& arguments) {
  const Value a = as_value(graph, arguments.tensors[0]);
  const Value wide = as_type(a, arithmetic_type(a.type()));
  return as_type(add_node(graph, op, {{wide, arguments.tensors[1]}, arguments.integers}), a.type());
}

Value expand_index_add(const GraphPointer& graph, const Op& /*op*/, const Arguments& arguments) {
  const Value a = as_value(graph, arguments.tensors[0]);
  Value ids = as_value(graph, arguments.tensors[1]);
  const Value b = as_value(graph, arguments.tensors[2]);
  const int dim = checked_dim(arguments.integers[0][0], a.shape());
  check_ids((*graph)[ids.id()]);
  MF_USER_CHECK(category_of(b.type()) <= category_of(a.type()), "{} cannot be added to {}",
                name_of(b.type()), name_of(a.type()));
  std::vector<Size> shape = a.shape();
  const std::vector<Size> id_shape = ids.shape();
  shape.insert(shape.erase(shape.begin() + dim), id_shape.begin(), id_shape.end());
  MF_USER_CHECK(broadcasts_to(b.shape(), shape),
                "b has shape {}, but ids of shape {} in dimension {} of {} need {}",
                bracketed(b.shape()), bracketed(id_shape), dim, bracketed(a.shape()),
                bracketed(shape));
  const DType wide = arithmetic_type(a.type());
  Value terms = broadcast_to(as_type(b, wide), shape);
  if (id_shape.empty()) {
    terms = unsqueezed(terms, dim);
    ids = reshape(ids, {1});
  }
  const Value sums = segment_sum(terms, dim, ids, a.shape()[dim]);
  return as_type(as_type(a, wide) + sums, a.type());
}

std::optional<Value> segment_gradient(const Pullback& at) {
  return index_select(at.adjoint, dim_of(at.node, at.graph()), at.operand(1));
}

}  // namespace

std::vector<Op> segment_ops() {
  using enum Parameter::Kind;
  const Parameter dim = {"dim", Integer};
  const std::vector<Parameter> parameters = {{"a"}, dim, {"ids"}, {"count", Integer}};
  Op whole = {"segment_sum",   OpKind::Segments,     parameters,       infer_segment_sum,
              segment_factors, evaluate_segment_sum, segment_gradient, expand_segment_sum};
  whole.scalar = &find_scalar_op("add");
  Op parts = whole;
  parts.name = "<segment_sum in parts>";
  parts.kind = OpKind::SegmentParts;
  parts.parameters.push_back({"parts", Integer});
  return {whole, parts, composite("index_add", {{"a"}, dim, {"ids"}, {"b"}}, expand_index_add)};
}

}  // namespace meshfuse
