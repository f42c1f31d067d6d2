// Inputs, literals, and the ops that work element by element on broadcast operands.
#include <algorithm>

#include "ir/ops/family.h"
#include "ir/text/expressions.h"

namespace meshfuse {
namespace {

bool literal_fits(const Node& node, DType type) {
  if (node.op->kind != OpKind::Literal || node.type != DType::I64 ||
      category_of(type) != Category::Integer)
    return true;
  return !node.integers[0][0].known() || round_to(type, literal_value(node)) == literal_value(node);
}

void keep_as_declared(Node& /*node*/, const Graph& /*graph*/) {}

void broadcast_shapes(Node& node, const Graph& graph) {
  node.shape.clear();
  for (const ValueId operand : node.operands) {
    const std::optional<std::vector<Size>> joint = broadcast(node.shape, graph[operand].shape);
    MF_USER_CHECK(
        joint, "shapes {} do not broadcast",
        join(node.operands, " and ", [&](ValueId id) { return bracketed(graph[id].shape); }));
    node.shape = *joint;
  }
}

// The common type of the operands from `first` on. Literals alone keep Python's precision.
DType promote_operands(Node& node, const Graph& graph, size_t first) {
  using enum PromotedOperand::Standing;
  node.weak = std::ranges::all_of(node.operands, [&](ValueId id) { return graph[id].weak; });
  std::vector<PromotedOperand> operands;
  for (size_t k = first; k < node.operands.size(); ++k) {
    const Node& operand = graph[node.operands[k]];
    const bool literal = operand.weak && !node.weak;
    operands.push_back({operand.type, literal                 ? Literal
                                      : operand.shape.empty() ? ZeroDimensional
                                                              : Tensor});
  }
  return common_type(operands);
}

void infer_elementwise(Node& node, const Graph& graph) {
  broadcast_shapes(node, graph);
  DType common = promote_operands(node, graph, 0);
  if (common == DType::Bool && node.op->name == "bitwise_not") node.op = &find_op("logical_not");
  const ScalarOp& op = *node.op->scalar;
  if (node.weak && op.rule == TypeRule::Floating && !is_floating(common)) common = DType::F64;
  for (const ValueId operand : node.operands) {
    // A comparison is exact whatever the number. A scalar's is not known yet.
    const bool may_not_fit = graph[operand].weak && (graph[operand].op->kind != OpKind::Literal ||
                                                     !literal_fits(graph[operand], common));
    if (op.rule == TypeRule::Comparison && category_of(common) == Category::Integer && may_not_fit)
      common = DType::I64;
  }
  const ScalarTypes types = types_of(op, common);
  for (const ValueId operand : node.operands) check_literal_fits(graph[operand], types.common);
  node.common = types.common;
  node.type = types.result;
}

void infer_where(Node& node, const Graph& graph) {
  const DType condition = graph[node.operands[0]].type;
  MF_USER_CHECK(condition == DType::Bool, "the condition must be bool, not {}", name_of(condition));
  broadcast_shapes(node, graph);
  node.type = node.common = promote_operands(node, graph, 1);
  for (const ValueId operand : node.operands) check_literal_fits(graph[operand], node.type);
}

// Calls `compute(position in the result, positions in the operands)`.
template <class Compute>
void for_each_broadcast(const std::vector<Array>& operands, const Array& result, Compute compute) {
  std::vector<std::vector<int64_t>> strides;
  for (const Array& operand : operands) strides.push_back(broadcast_strides(operand, result));
  for_each_element(result.shape(), strides, compute);
}

void evaluate_elementwise(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                          const Array& result) {
  const size_t last = operands.size() - 1;
  const DType types[] = {operand_type(node, graph, 0), operand_type(node, graph, last)};
  for_each_broadcast(operands, result, [&](int64_t position, const Offsets& at) {
    const auto read = [&](size_t k) {
      return round_to(types[k], read_number(operands[k].type(), element_at(operands[k], at[k])));
    };
    const Number value = node.op->scalar->evaluate(read(0), read(last));
    write_number(node.type, round_to(arithmetic_type(node.common), value),
                 element_at(result, position));
  });
}

void evaluate_cast(const Node& /*node*/, const Graph& /*graph*/, const std::vector<Array>& operands,
                   const Array& result) {
  for_each_broadcast(operands, result, [&](int64_t position, const Offsets& at) {
    convert_element(operands[0], at[0], result, position);
  });
}

void evaluate_where(const Node& /*node*/, const Graph& /*graph*/,
                    const std::vector<Array>& operands, const Array& result) {
  for_each_broadcast(operands, result, [&](int64_t position, const Offsets& at) {
    const size_t chosen = operands[0].get(at[0]) != 0.0 ? 1 : 2;
    convert_element(operands[chosen], at[chosen], result, position);
  });
}

void evaluate_literal(const Node& node, const Graph& /*graph*/,
                      const std::vector<Array>& /*operands*/, const Array& result) {
  write_number(node.type, literal_value(node), result.data());
}

void infer_cast(Node& node, const Graph& graph) {
  check_literal_fits(graph[node.operands[0]], node.type);
  node.shape = graph[node.operands[0]].shape;
}

void infer_broadcast_to(Node& node, const Graph& graph) {
  const Node& operand = graph[node.operands[0]];
  node.type = operand.type;
  node.shape = node.integers[0];
  MF_USER_CHECK(broadcasts_to(operand.shape, node.shape), "shape {} does not broadcast to {}",
                bracketed(operand.shape), bracketed(node.shape));
}

// A rule of several steps is worked out in f32 at least, and rounded once.
std::optional<Value> elementwise_gradient(const Pullback& at) {
  const ScalarOp& op = *at.node.op->scalar;
  if (op.gradient.empty()) return std::nullopt;
  // Commas outside brackets part the operands' rules.
  size_t start = 0;
  for (int depth = 0, passed = 0; passed < static_cast<int>(at.position); ++start) {
    depth += op.gradient[start] == '(' ? 1 : op.gradient[start] == ')' ? -1 : 0;
    passed += op.gradient[start] == ',' && depth == 0 ? 1 : 0;
  }
  Tokens tokens(op.gradient.substr(start), "");
  ExpressionParser parser(tokens, at.result.graph());
  const std::map<std::string_view, Value> values = {
      {"g", at.adjoint}, {"y", at.result}, {"a", at.operand(0)}, {"b", at.operand(op.arity - 1)}};
  std::set<std::string_view> defined;
  const ValueId first = at.graph().size();
  for (size_t ahead = 0; tokens.peek(ahead).kind != Token::Kind::EndOfText; ++ahead) {
    const auto named = values.find(tokens.peek(ahead).text);
    if (named == values.end() || !defined.insert(named->first).second) continue;
    const Value& value = named->second;
    const bool is_widened = op.linearity == Linearity::None && !at.graph()[value.id()].weak;
    parser.define(std::string(named->first),
                  is_widened ? as_type(value, arithmetic_type(at.node.common)) : value);
  }
  Value term = parser.value();
  for (ValueId id = first; id < at.graph().size(); ++id) term.graph()->nodes[id].source.clear();
  return term;
}

std::optional<Value> where_gradient(const Pullback& at) {
  return at.position == 1 ? where(at.operand(0), at.adjoint, 0)
                          : where(at.operand(0), 0, at.adjoint);
}

}  // namespace

std::optional<std::vector<Size>> broadcast(std::vector<Size> a, std::vector<Size> b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t d = 0; d < a.size(); ++d) {
    if (b[d].is(1) || a[d] == b[d]) continue;
    if (!a[d].is(1) && !may_be_equal(a[d], b[d])) return std::nullopt;
    if (a[d].is(1) || b[d].known()) {
      a[d] = b[d];
    } else if (!a[d].known()) {
      a[d] = max(a[d], b[d]) * min(a[d] * b[d], 1);
    }
  }
  return a;
}

bool broadcasts_to(const std::vector<Size>& from, const std::vector<Size>& to) {
  const std::optional<std::vector<Size>> joint = broadcast(to, from);
  return joint && std::ranges::equal(*joint, to, may_be_equal);
}

Factors broadcast_factors(const Node& node, const Graph& graph, size_t operand) {
  const std::vector<Size>& shape = graph[node.operands[operand]].shape;
  Factors factors;
  for (size_t d = 0; d < shape.size(); ++d) {
    const size_t dim = node.shape.size() - shape.size() + d;
    factors.push_back(shape[d] == node.shape[dim] ? std::optional<int>(dim) : std::nullopt);
  }
  return factors;
}

DType operand_type(const Node& node, const Graph& graph, size_t operand) {
  // As in PyTorch, arithmetic keeps a literal at full precision, but a comparison rounds it.
  const bool rounds = node.common == DType::Bool ||
                      (node.op->scalar->rule == TypeRule::Comparison && is_floating(node.common));
  return graph[node.operands[operand]].weak && !rounds ? arithmetic_type(node.common) : node.common;
}

void check_literal_fits(const Node& node, DType type) {
  MF_USER_CHECK(literal_fits(node, type), "{} cannot hold {}", name_of(type),
                to_string(literal_value(node)));
}

std::vector<std::pair<ValueId, DType>> converted_scalars(const Node& node, const Graph& graph) {
  const DType type = node.op->kind == OpKind::Elementwise ? node.common : node.type;
  // A seed or an id does not take the result's type.
  const bool converts = node.op->kind != OpKind::Random && node.op->kind != OpKind::Lookup &&
                        node.op->kind != OpKind::Segments;
  std::vector<std::pair<ValueId, DType>> scalars;
  for (const ValueId id : node.operands) {
    if (converts && category_of(type) == Category::Integer &&
        graph[id].op->kind == OpKind::Scalar && category_of(graph[id].type) == Category::Integer)
      scalars.emplace_back(id, type);
  }
  return scalars;
}

Number literal_value(const Node& node) {
  if (node.integers.empty()) return node.real;
  return node.integers[0][0].value();
}

std::vector<Op> elementwise_ops() {
  const Parameter type = {"type", Parameter::Kind::Type};
  // The brackets keep programs from calling the compiler's own ops.
  std::vector<Op> ops = {
      {"<input>", OpKind::Input, {}, keep_as_declared},
      {"<scalar>", OpKind::Scalar, {}, keep_as_declared},
      {"<literal>", OpKind::Literal, {}, keep_as_declared, nullptr, evaluate_literal},
      {"<reshard>", OpKind::Reshard, {{"a"}}, infer_copy, broadcast_factors, evaluate_cast},
      {"<addend>", OpKind::Addend, {{"a"}}, infer_copy, broadcast_factors, evaluate_cast},
      {"copy", OpKind::Move, {{"a"}}, infer_copy, broadcast_factors, evaluate_cast},
      {"broadcast_to",
       OpKind::Move,
       {{"a"}, {"shape", Parameter::Kind::Integers}},
       infer_broadcast_to,
       broadcast_factors,
       evaluate_cast},
      {"cast", OpKind::Cast, {{"a"}, type}, infer_cast, broadcast_factors, evaluate_cast},
      {"where",
       OpKind::Where,
       {{"c"}, {"a"}, {"b"}},
       infer_where,
       broadcast_factors,
       evaluate_where},
  };
  for (Op& op : ops) op.gradient = op.kind == OpKind::Where ? where_gradient : same_adjoint;
  for (const ScalarOp& scalar : scalar_ops()) {
    std::vector<Parameter> parameters = {{"a"}, {"b"}};
    if (scalar.rule == TypeRule::MakeComplex) parameters = {{"re"}, {"im"}};
    parameters.resize(scalar.arity);
    ops.push_back({scalar.name, OpKind::Elementwise, parameters, infer_elementwise,
                   broadcast_factors, evaluate_elementwise, elementwise_gradient});
    ops.back().scalar = &scalar;
  }
  return ops;
}

}  // namespace meshfuse
