// Ops that read a table at positions that another tensor holds.
#include "ir/ops/family.h"

namespace meshfuse {
namespace {

void infer_index_select(Node& node, const Graph& graph) {
  const Node& ids = graph[node.operands[1]];
  check_ids(ids);
  infer_copy(node, graph);
  node.shape.insert(node.shape.erase(node.shape.begin() + dim_of(node, graph)), ids.shape.begin(),
                    ids.shape.end());
}

Factors index_select_factors(const Node& node, const Graph& graph, size_t operand) {
  const int dim = dim_of(node, graph);
  const int id_dims = static_cast<int>(graph[node.operands[1]].shape.size());
  Factors factors;
  for (const int d : sequence(graph[node.operands[operand]].shape.size())) {
    factors.emplace_back(operand == 1 ? dim + d : d < dim ? d : d + id_dims - 1);
  }
  if (operand == 0) factors[dim].reset();
  return factors;
}

void infer_gather(Node& node, const Graph& graph) {
  const Node& table = graph[node.operands[0]];
  const Node& ids = graph[node.operands[1]];
  check_ids(ids);
  MF_USER_CHECK(table.shape.size() == ids.shape.size(),
                "shapes {} and {} have different numbers of dimensions", bracketed(table.shape),
                bracketed(ids.shape));
  std::vector<Size> around = table.shape;
  around[dim_of(node, graph)] = 1;
  const std::optional<std::vector<Size>> shape = broadcast(around, ids.shape);
  MF_USER_CHECK(shape, "shapes {} and {} do not broadcast outside dimension {}",
                bracketed(table.shape), bracketed(ids.shape), dim_of(node, graph));
  node.type = table.type;
  node.shape = *shape;
}

Factors gather_factors(const Node& node, const Graph& graph, size_t operand) {
  Factors factors = broadcast_factors(node, graph, operand);
  if (operand == 0) factors[dim_of(node, graph)].reset();
  return factors;
}

// `table_strides` and `id_strides` are for the result's dimensions.
void look_up(const Node& node, int dim, const std::vector<Array>& operands,
             const std::vector<int64_t>& table_strides, const std::vector<int64_t>& id_strides,
             const Array& result) {
  const Array& ids = operands[1];
  const int64_t extent = operands[0].shape()[dim];
  const int64_t step = row_major_strides(operands[0].shape())[dim];
  for_each_element(result.shape(), {table_strides, id_strides},
                   [&](int64_t position, const Offsets& at) {
                     const int64_t id = read_id(node, ids, at[1], extent);
                     convert_element(operands[0], at[0] + id * step, result, position);
                   });
}

void evaluate_index_select(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                           const Array& result) {
  const int dim = dim_of(node, graph);
  std::vector<int64_t> table = row_major_strides(operands[0].shape());
  std::vector<int64_t> ids = row_major_strides(operands[1].shape());
  table.insert(table.erase(table.begin() + dim), ids.size(), 0);
  ids.insert(ids.begin(), dim, 0);
  ids.resize(table.size());
  look_up(node, dim, operands, table, ids, result);
}

void evaluate_gather(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                     const Array& result) {
  const int dim = dim_of(node, graph);
  std::vector<int64_t> table = broadcast_strides(operands[0], result);
  table[dim] = 0;
  look_up(node, dim, operands, table, broadcast_strides(operands[1], result), result);
}

std::optional<Value> index_select_gradient(const Pullback& at) {
  const int dim = dim_of(at.node, at.graph());
  const bool is_one = at.operand(1).shape().empty();
  return segment_sum(is_one ? unsqueezed(at.adjoint, dim) : at.adjoint, dim,
                     is_one ? unsqueezed(at.operand(1), 0) : at.operand(1),
                     at.operand(0).shape()[dim]);
}

std::optional<Value> gather_gradient(const Pullback& at) {
  return scattered(at.adjoint, dim_of(at.node, at.graph()), at.operand(1), at.operand(0));
}

}  // namespace

void check_ids(const Node& ids) {
  MF_USER_CHECK(category_of(ids.type) == Category::Integer, "the ids must be integers, not {}",
                name_of(ids.type));
}

int64_t read_id(const Node& node, const Array& ids, int64_t position, int64_t extent) {
  const int64_t id = std::get<int64_t>(read_number(ids.type(), element_at(ids, position)));
  if (id < -extent || id >= extent)
    throw Error(bad_id_message(std::string(node.op->name), id, extent));
  return id < 0 ? id + extent : id;
}

std::string bad_id_message(const std::string& site, int64_t id, int64_t extent) {
  // It looks up its start, less the extent if that is negative, so that none counts from the end.
  if (site.ends_with("update_slice"))
    return bad_start_message(site, id < 0 ? id + extent : id, extent - 1);
  return formatted("{}: id {} is out of range for a dimension of size {}", site, id, extent);
}

std::vector<Op> lookup_ops() {
  const std::vector<Parameter> parameters = {{"a"}, {"dim", Parameter::Kind::Integer}, {"ids"}};
  return {{"index_select", OpKind::Lookup, parameters, infer_index_select, index_select_factors,
           evaluate_index_select, index_select_gradient},
          {"gather", OpKind::Lookup, parameters, infer_gather, gather_factors, evaluate_gather,
           gather_gradient}};
}

}  // namespace meshfuse
