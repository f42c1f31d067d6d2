#include "ir/ops/op.h"

#include <map>

#include "ir/ops/family.h"
#include "ir/ops/library_nodes.h"

namespace meshfuse {

namespace {

const std::map<std::string_view, Op>& all_ops() {
  static const std::map<std::string_view, Op> table = [] {
    std::map<std::string_view, Op> rows;
    for (const auto family :
         {elementwise_ops, shape_ops, resize_ops, lookup_ops, create_ops, reduce_ops, statistic_ops,
          segment_ops, update_ops, matmul_ops, attention_ops, fourier_ops, halo_ops, ordering_ops,
          composite_ops, gradient_ops}) {
      for (const Op& op : family()) rows.emplace(op.name, op);
    }
    return rows;
  }();
  return table;
}

}  // namespace

std::map<std::string_view, std::vector<Parameter>> op_table() {
  std::map<std::string_view, std::vector<Parameter>> table;
  for (const auto& [name, op] : all_ops()) {
    if (!name.starts_with('<')) table.emplace(name, op.parameters);
  }
  return table;
}

const Op& find_op(std::string_view name) {
  const std::map<std::string_view, Op>& table = all_ops();
  if (const auto found = table.find(name); found != table.end()) return found->second;
  std::vector<std::string> known;
  for (const auto& row : table) known.emplace_back(row.first);
  throw UsageError(formatted("unknown op '{}'{}", name, suggestion(name, known)));
}

std::string_view called_op(const Node& node, const Graph& graph) {
  if (node.op->kind == OpKind::Custom) return node.op->name;
  if (node.op->kind != OpKind::Transform)
    return node.op->kind == OpKind::Attention ? "attention" : "matmul";
  const bool has_reals = node.type != graph[node.operands[0]].type;
  if (TransformNode(node).is_inverse) return has_reals ? "irfft" : "ifft";
  return has_reals ? "rfft" : "fft";
}

Size unknown_size(const Graph& graph, size_t dim) {
  return Size(formatted("unknown_{}_of_value_{}", dim, graph.size()));
}

bool checked_flag(std::string_view name, const Size& flag) {
  MF_USER_CHECK(flag.is(0) || flag.is(1), "{} must be true or false, not {}", name,
                flag.to_string());
  return flag.is(1);
}

void check_fill(const std::vector<Size>& shape) {
  MF_USER_CHECK(shape.empty(), "the value must be a number or have no dimensions, not shape {}",
                bracketed(shape));
}

void check_alike_but_for(int dim, const std::vector<Size>& a, const std::vector<Size>& b) {
  bool fits = a.size() == b.size();
  for (int d = 0; fits && d < std::ssize(a); ++d) fits = d == dim || may_be_equal(a[d], b[d]);
  MF_USER_CHECK(fits, "shapes {} and {} differ in more than dimension {}", bracketed(a),
                bracketed(b), dim);
}

void infer_copy(Node& node, const Graph& graph) {
  node.shape = graph[node.operands[0]].shape;
  node.type = graph[node.operands[0]].type;
}

void evaluate_copy(const Node& /*node*/, const Graph& /*graph*/, const std::vector<Array>& operands,
                   const Array& result) {
  std::memcpy(result.data(), operands[0].data(), result.elements() * size_of(result.type()));
}

int checked_dim(const Size& dim, const std::vector<Size>& shape) {
  MF_USER_CHECK(dim.known(), "a dimension must be a number, not {}", dim.to_string());
  const int64_t count = std::ssize(shape);
  MF_USER_CHECK(dim.value() >= -count && dim.value() < count,
                "dimension {} is out of range for shape {}", dim.value(), bracketed(shape));
  return static_cast<int>(dim.value() < 0 ? dim.value() + count : dim.value());
}

int dim_of(const Node& node, const Graph& graph) {
  return checked_dim(node.integers[0][0], graph[node.operands[0]].shape);
}

}  // namespace meshfuse
