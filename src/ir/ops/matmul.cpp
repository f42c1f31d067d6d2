// Products of matrices. Their nodes have operands of one floating type and two dimensions or more.
#include "ir/ops/family.h"
#include "ir/ops/library_nodes.h"

namespace meshfuse {
namespace {

bool is_linear(const Op& op) { return op.name == "linear"; }

std::vector<Size> batch_of(const std::vector<Size>& shape) {
  return {shape.begin(), shape.end() - std::min<int64_t>(2, std::ssize(shape))};
}

void check_shapes(const Op& op, const std::vector<Size>& a, const std::vector<Size>& b) {
  MF_USER_CHECK(!a.empty() && !b.empty(), "shapes {} and {} must each have a dimension",
                bracketed(a), bracketed(b));
  MF_USER_CHECK(!is_linear(op) || b.size() == 2, "w must be [out, in], not {}", bracketed(b));
  const Size& terms = b[b.size() - (is_linear(op) || b.size() == 1 ? 1 : 2)];
  MF_USER_CHECK(may_be_equal(a.back(), terms), "shapes {} and {} have {} and {} terms to multiply",
                bracketed(a), bracketed(b), a.back().to_string(), terms.to_string());
  MF_USER_CHECK(broadcast(batch_of(a), batch_of(b)),
                "the batches of shapes {} and {} do not broadcast", bracketed(a), bracketed(b));
}

void check_bias(const std::vector<Size>& bias, const std::vector<Size>& w) {
  MF_USER_CHECK(bias.size() == 1 && may_be_equal(bias[0], w[0]),
                "the bias has shape {}, but w of shape {} needs [{}]", bracketed(bias),
                bracketed(w), w[0].to_string());
}

void infer_matmul(Node& node, const Graph& graph) {
  const std::vector<Size>& a = graph[node.operands[0]].shape;
  const std::vector<Size>& b = graph[node.operands[1]].shape;
  check_shapes(*node.op, a, b);
  if (node.operands.size() > 2) check_bias(graph[node.operands[2]].shape, b);
  node.type = graph[node.operands[0]].type;
  node.shape = *broadcast(batch_of(a), batch_of(b));
  node.shape.insert(node.shape.end(), {a[a.size() - 2], is_linear(*node.op) ? b[0] : b.back()});
}

Factors matmul_factors(const Node& node, const Graph& graph, size_t operand) {
  const int last = static_cast<int>(node.shape.size()) - 1;
  if (operand == 2) return {last};
  Factors factors = broadcast_factors(node, graph, operand);
  const int contracted = contracted_dim(node, graph, operand);
  factors[contracted].reset();
  factors[2 * factors.size() - 3 - contracted] = operand == 0 ? last - 1 : last;
  return factors;
}

// The array's matrices, each with the contracted dimension innermost.
template <class T>
std::vector<T> rows_of(const Array& array, bool transposed) {
  Shape shape = array.shape();
  std::vector<int64_t> strides = row_major_strides(shape);
  if (transposed) {
    std::swap(shape[shape.size() - 2], shape.back());
    std::swap(strides[shape.size() - 2], strides.back());
  }
  std::vector<T> rows(array.elements());
  for_each_element(shape, {strides}, [&](int64_t position, const Offsets& at) {
    if constexpr (std::is_same_v<T, double>) {
      rows[position] = array.get(at[0]).real();
    } else {
      rows[position] = array.get(at[0]);
    }
  });
  return rows;
}

template <class T>
void multiply(const Node& node, const std::vector<Array>& operands, const Array& result) {
  const int64_t terms = operands[0].shape().back();
  const std::vector<T> a = rows_of<T>(operands[0], false);
  const std::vector<T> b = rows_of<T>(operands[1], !is_linear(*node.op));
  std::vector<std::vector<int64_t>> strides;
  for (const int k : {0, 1}) {
    std::vector<int64_t>& own = strides.emplace_back(broadcast_strides(operands[k], result));
    own[own.size() - 2] = k == 0 ? terms : 0;
    own.back() = k == 0 ? 0 : terms;
  }
  for_each_element(
      result.shape(), strides,
      [&](int64_t position, const Offsets& at) {
        const T sum = std::transform_reduce(a.begin() + at[0], a.begin() + at[0] + terms,
                                            b.begin() + at[1], T());
        result.set(
            position,
            sum + (operands.size() > 2 ? operands[2].get(position % result.shape().back()) : 0));
      },
      ceil_div(16 * kElementGrain, terms + 1));
}

void evaluate_matmul(const Node& node, const Graph& /*graph*/, const std::vector<Array>& operands,
                     const Array& result) {
  (category_of(node.type) == Category::Complex ? multiply<Complex>
                                               : multiply<double>)(node, operands, result);
}

Value squeezed(const Value& a, int from_end) {
  std::vector<Size> shape = a.shape();
  shape.erase(shape.end() - from_end - 1);
  return reshape(a, shape);
}

// No library multiplies integers exactly, so those are a reduction.
Value integer_product(const Op& op, const Value& a, const Value& b) {
  const Value rows = unsqueezed(as_type(a, arithmetic_type(a.type())), -2);
  const Value columns = unsqueezed(is_linear(op) ? b : transpose(b, -1, -2), -3);
  return add_node(a.graph(), find_op("sum"), {{rows * columns}, {{-1}, {false}}});
}

Value expand_matmul(const GraphPointer& graph, const Op& op, const Arguments& arguments) {
  std::vector<Value> operands;
  std::vector<PromotedOperand> types;
  for (const Operand& operand : arguments.tensors) {
    operands.push_back(as_value(graph, operand));
    types.push_back({operands.back().type(), PromotedOperand::Standing::Tensor});
  }
  const std::vector<Size> a = operands[0].shape();
  const std::vector<Size> b = operands[1].shape();
  check_shapes(op, a, b);
  if (operands.size() > 2) check_bias(operands[2].shape(), b);
  const DType type = common_type(types);
  for (Value& operand : operands)
    operand = as_type(operand, is_floating(type) && size_of(type) == 1 ? DType::F32 : type);
  if (a.size() == 1) operands[0] = unsqueezed(operands[0], 0);
  if (b.size() == 1) operands[1] = unsqueezed(operands[1], -1);

  // cuBLASLt adds a bias in these types only.
  const bool fuses_bias = category_of(type) == Category::Real && size_of(type) <= 4;
  Value result =
      !is_floating(type)
          ? integer_product(op, operands[0], operands[1])
          : add_node(graph, op,
                     {{operands.begin(), fuses_bias ? operands.end() : operands.begin() + 2}});
  if (!fuses_bias && operands.size() > 2) result = result + operands[2];
  if (a.size() == 1) result = squeezed(result, 1);
  if (b.size() == 1) result = squeezed(result, 0);
  return as_type(result, type);
}

std::optional<Value> matmul_gradient(const Pullback& at) {
  const bool is_transposed = is_linear(*at.node.op);
  if (at.position == 2) return at.adjoint;
  const Value b = at.operand(1);
  if (at.position == 0) return matmul(at.adjoint, is_transposed ? b : transpose(b, -1, -2));
  // Where b is the same throughout, the batch is just more rows.
  const auto as_rows = [&](const Value& x) {
    const std::vector<Size> shape = x.shape();
    if (b.shape().size() > 2 || shape.size() == 2) return x;
    return reshape(x, {elements_of({shape.begin(), shape.end() - 1}), shape.back()});
  };
  const Value left = as_rows(is_transposed ? at.adjoint : at.operand(0));
  return matmul(transpose(left, -1, -2), as_rows(is_transposed ? at.operand(0) : at.adjoint));
}

}  // namespace

int contracted_dim(const Node& node, const Graph& graph, size_t operand) {
  const int last = static_cast<int>(graph[node.operands[operand]].shape.size()) - 1;
  return operand == 1 && !is_linear(*node.op) ? last - 1 : last;
}

std::vector<Op> matmul_ops() {
  const auto row = [](std::string_view name, std::vector<Parameter> parameters) {
    return Op{name,           OpKind::Matmul,  std::move(parameters), infer_matmul,
              matmul_factors, evaluate_matmul, matmul_gradient,       expand_matmul};
  };
  return {row("matmul", {{"a"}, {"b"}}),
          row("linear", {{"x"}, {"w"}, {.name = "bias", .is_optional = true}})};
}

}  // namespace meshfuse
