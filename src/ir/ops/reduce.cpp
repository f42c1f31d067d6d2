// Ops that combine the elements along some dimensions.
#include "ir/ops/reduce.h"

#include <cmath>

#include "base/text.h"
#include "ir/builder.h"
#include "ir/ops/family.h"
#include "ir/sizes.h"
#include "meshfuse/ops.h"
#include "scalar/promotion.h"

namespace meshfuse {
namespace {

bool is_extreme(const Op& op) {
  return op.scalar != nullptr && (op.scalar->name == "maximum" || op.scalar->name == "minimum");
}

void infer_reduce(Node& node, const Graph& graph) {
  infer_reduced_shape(node, graph);
  node.type = graph[node.operands[0]].type;
  if (!is_extreme(*node.op)) return;
  types_of(*node.op->scalar, node.type);
  check_not_empty(node, graph);
}

// A part's result takes the place of the first reduced dimension.
void infer_parts(Node& node, const Graph& graph) {
  infer_reduced_shape(node, graph);
  node.type = graph[node.operands[0]].type;
  node.shape[reduced_dims(node, graph)[0]] = node.integers[2][0];
}

void infer_own_part(Node& node, const Graph& graph) {
  const Node& parts = graph[node.operands[0]];
  node.type = parts.type;
  node.shape = parts.shape;
  node.shape[reduced_dims(parts, graph)[0]] = 1;
}

void evaluate_reduce(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                     const Array& result) {
  const Array& a = operands[0];
  const ScalarOp& op = *node.op->scalar;
  for_each_line(a, reduced_dims(node, graph), [&](int64_t position, const Line& line) {
    const Number total =
        line.size() == 0 ? int64_t{op.name == "mul" ? 1 : 0}
                         : fold(
                               0, line.size(), [&](int64_t i) { return line.number(i); },
                               [&](const Number& x, const Number& y) { return op.evaluate(x, y); });
    write_number(node.type, total, element_at(result, position));
  });
}

// Equal extremes share the adjoint. A product's rule divides by no zero.
std::optional<Value> reduce_gradient(const Pullback& at) {
  const Value a = at.operand(0);
  const Value adjoint = with_reduced_dims(at.adjoint, at);
  const std::vector<int> dims = reduced_dims(at.node, at.graph());
  const auto count = [&](const Value& flags) { return sum(cast(flags, DType::F32), dims, true); };
  if (at.node.op->name == "sum") return broadcast_to(adjoint, a.shape());
  if (is_extreme(*at.node.op)) {
    const Value is_it = eq(a, with_reduced_dims(at.result, at));
    return where(is_it, adjoint / count(is_it), 0);
  }
  const Value is_zero = eq(a, 0);
  const Value factors = where(is_zero, 1, a);
  return where(eq(count(is_zero), is_zero), adjoint * prod(factors, dims, true) / factors, 0);
}

Value expand_mean(const GraphPointer& graph, const Op& /*op*/, const Arguments& arguments) {
  return widely(as_value(graph, arguments.tensors[0]), [&](const Value& a) {
    const Value total = add_node(graph, find_op("sum"), {{a}, arguments.integers});
    return total / reduced_count((*graph)[total.id()], *graph);
  });
}

}  // namespace

// As in PyTorch, integers add and multiply as i64.
Value expand_reduce(const GraphPointer& graph, const Op& op, const Arguments& arguments) {
  const Value a = as_value(graph, arguments.tensors[0]);
  const DType type = is_floating(a.type()) || is_extreme(op) ? a.type() : DType::I64;
  return as_type(add_node(graph, op, {{as_type(a, arithmetic_type(type))}, arguments.integers}),
                 type);
}

std::vector<int> reduced_dims(const Node& node, const Graph& graph) {
  const std::vector<Size>& shape = graph[node.operands[0]].shape;
  std::vector<int> dims = mapped(node.integers.empty() ? std::vector<Size>{-1} : node.integers[0],
                                 [&](const Size& dim) { return checked_dim(dim, shape); });
  while (sums_segments(node) && dims.size() < graph[node.operands[1]].shape.size())
    dims.push_back(dims.back() + 1);
  std::ranges::sort(dims);
  MF_USER_CHECK(std::ranges::adjacent_find(dims) == dims.end(),
                "{} lists a dimension of shape {} twice", bracketed(node.integers[0]),
                bracketed(shape));
  return dims;
}

Size reduced_count(const Node& node, const Graph& graph) {
  Size count = 1;
  for (const int dim : reduced_dims(node, graph))
    count = count * graph[node.operands[0]].shape[dim];
  return count;
}

void infer_reduced_shape(Node& node, const Graph& graph) {
  const bool keepdim = node.integers.size() > 1 && checked_flag("keepdim", node.integers[1][0]);
  const std::vector<int> dims = reduced_dims(node, graph);
  node.shape = graph[node.operands[0]].shape;
  for (const auto& dim : std::views::reverse(dims)) {
    node.shape[dim] = 1;
    if (!keepdim) node.shape.erase(node.shape.begin() + dim);
  }
}

void check_not_empty(const Node& node, const Graph& graph) {
  const std::vector<Size>& shape = graph[node.operands[0]].shape;
  for (const int dim : reduced_dims(node, graph)) {
    MF_USER_CHECK(!shape[dim].is(0), "dimension {} of shape {} is empty, so there is no answer",
                  dim, bracketed(shape));
  }
}

Factors reduce_factors(const Node& node, const Graph& graph, size_t operand) {
  if (operand > 0) return broadcast_factors(node, graph, operand);
  const size_t count = graph[node.operands[0]].shape.size();
  const std::vector<int> dims = reduced_dims(node, graph);
  Factors factors(count);
  int next = 0;
  for (const int dim : sequence(count)) {
    const bool kept = !std::ranges::binary_search(dims, dim);
    if (kept) factors[dim] = next;
    if (kept || node.shape.size() == count) ++next;
  }
  return factors;
}

int significant_bits(ValueId value, const Graph& graph) {
  const auto only_widens = [&](const Node& node) {
    return node.op->kind == OpKind::Cast && size_of(node.type) >= 4 &&
           is_floating(graph[node.operands[0]].type) == is_floating(node.type) &&
           size_of(graph[node.operands[0]].type) <= size_of(node.type);
  };
  while (only_widens(graph[value])) value = graph[value].operands[0];
  const DType type = graph[value].type;
  if (is_floating(type) && size_of(type) < 4)
    return 32 - traits(DType::F32).fraction_bits + traits(type).fraction_bits;
  return 8 * size_of(type) + (type == DType::U8 ? 1 : 0);
}

Number identity_of(const ScalarOp& op, DType type) {
  if (op.name == "add" || op.name == "mul")
    return round_to(type, int64_t{op.name == "mul" ? 1 : 0});
  if (is_floating(type)) return op.name == "maximum" ? -HUGE_VAL : HUGE_VAL;
  const int64_t most = type == DType::I64 ? INT64_MAX : INT32_MAX;
  return op.name == "maximum" ? -most - 1 : most;
}

const Op& in_parts(const Op& reduction) {
  return find_op(formatted("<{} in parts>", reduction.name));
}

std::vector<Op> reduce_ops() {
  using enum Parameter::Kind;
  const std::vector<Parameter> parameters = {{"a"}, {"dims", Integers}, {"keepdim", Integer, 0}};
  std::vector<Op> ops = {
      composite("mean", parameters, expand_mean),
      {"<own part>", OpKind::OwnPart, {{"a"}}, infer_own_part, broadcast_factors}};
  constexpr std::string_view kRows[][3] = {{"sum", "<sum in parts>", "add"},
                                           {"prod", "<prod in parts>", "mul"},
                                           {"max", "<max in parts>", "maximum"},
                                           {"min", "<min in parts>", "minimum"}};
  for (const auto& [name, name_in_parts, combiner] : kRows) {
    Op op = {name,           OpKind::Reduce,  parameters,      infer_reduce,
             reduce_factors, evaluate_reduce, reduce_gradient, expand_reduce};
    op.scalar = &find_scalar_op(combiner);
    ops.push_back(op);
    op.name = name_in_parts;
    op.kind = OpKind::ReduceParts;
    op.parameters.push_back({"parts", Integer});
    op.infer = infer_parts;
    op.expand = nullptr;
    ops.push_back(op);
  }
  return ops;
}

}  // namespace meshfuse
