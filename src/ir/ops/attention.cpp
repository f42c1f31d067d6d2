// Attention and its gradients. A program's nodes have the operands q, k, v, scale and lengths, and
// for a gradient the output and its adjoint.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ir/ops/family.h"
#include "ir/ops/library_nodes.h"

namespace meshfuse {
namespace {

constexpr size_t kScale = 3, kLengths = 4, kOutput = 5, kAdjoint = 6;

bool is_gradient(const Node& node) { return node.operands.size() > kOutput; }

void check_heads(const std::vector<Size>& q, const std::vector<Size>& k,
                 const std::vector<Size>& v) {
  const std::string shapes =
      formatted("q {}, k {} and v {}", bracketed(q), bracketed(k), bracketed(v));
  MF_USER_CHECK(q.size() == 4 && k.size() == 4 && v.size() == 4,
                "{} must each be [batch, heads, tokens, width]", shapes);
  MF_USER_CHECK(may_be_equal(q[0], k[0]) && may_be_equal(q[3], k[3]),
                "{}: q and k differ in batch or width", shapes);
  MF_USER_CHECK(std::equal(k.begin(), k.end() - 1, v.begin(), may_be_equal),
                "{}: k and v differ in more than width", shapes);
  MF_USER_CHECK(!k[1].is(0) && may_be_equal(q[1] % k[1], 0),
                "{}: the query heads are no multiple of the key heads", shapes);
}

bool is_constant(const Graph& graph, ValueId id) {
  const Node& node = graph[id];
  return node.weak && node.op->kind != OpKind::Scalar &&
         std::ranges::all_of(node.operands,
                             [&](ValueId operand) { return is_constant(graph, operand); });
}

void infer_attention(Node& node, const Graph& graph) {
  const auto operand = [&](size_t k) -> const Node& { return graph[node.operands[k]]; };
  check_heads(operand(0).shape, operand(1).shape, operand(2).shape);
  checked_flag("causal", node.integers[0][0]);
  MF_USER_CHECK(is_constant(graph, node.operands[kScale]), "the scale must be a literal");
  const Node& lengths = operand(kLengths);
  MF_USER_CHECK(category_of(lengths.type) == Category::Integer &&
                    broadcasts_to(lengths.shape, {operand(0).shape[0]}),
                "lengths must be an integer for each row of q {}, not {}{}",
                bracketed(operand(0).shape), name_of(lengths.type), bracketed(lengths.shape));
  node.type = operand(0).type;
  (node.shape = operand(0).shape)[3] = operand(2).shape[3];
  if (!is_gradient(node)) return;
  const Size& position = node.integers[1][0];
  MF_USER_CHECK(position.is(0) || position.is(1) || position.is(2),
                "the operand must be 0, 1 or 2, not {}", position.to_string());
  for (const size_t k : {size_t{1}, size_t{2}, kOutput, kAdjoint}) {
    MF_USER_CHECK(
        operand(k).type == node.type && category_of(node.type) == Category::Real &&
            (k < kOutput || std::ranges::equal(operand(k).shape, node.shape, may_be_equal)),
        "{}{} does not go with an output of {}{}", name_of(operand(k).type),
        bracketed(operand(k).shape), name_of(node.type), bracketed(node.shape));
  }
  node.shape = operand(position.value()).shape;
}

std::vector<double> reals_of(const Array& array) {
  std::vector<double> reals(array.elements());
  for (int64_t i = 0; i < array.elements(); ++i) reals[i] = array.get(i).real();
  return reals;
}

// One query at a time, by the definitions.
class Reference {
 public:
  Reference(const Node& node, const std::vector<Array>& operands)
      : node_(node), operands_(operands), scale_(operands[kScale].get(0).real()) {
    for (const Array& operand : operands) reals_.push_back(reals_of(operand));
  }

  /// `head` counts the key heads of all rows.
  void add_head(int64_t head, double* result) const {
    const Shape& q = operands_[0].shape();
    const Shape& v = operands_[2].shape();
    const std::vector<double>& lengths = reals_[kLengths];
    const auto length = static_cast<int64_t>(std::clamp<double>(
        lengths[head / v[1] % std::ssize(lengths)], 0, static_cast<double>(v[2])));
    const int64_t rows = q[1] / v[1] * q[2];
    for (int64_t row = head * rows; row < (head + 1) * rows; ++row) {
      const int64_t later = node_.integers[0][0].is(1) ? q[2] - 1 - row % q[2] : 0;
      if (length > later) add_query(row, head * v[2], length - later, result);
    }
  }

 private:
  void add_query(int64_t row, int64_t first, int64_t keys, double* result) const {
    std::vector<double> weights = products(0, row, 1, first, keys);
    for (double& weight : weights) weight *= scale_;
    const double top = std::ranges::max(weights);
    for (double& weight : weights) weight = std::exp(weight - top);
    const double total = std::reduce(weights.begin(), weights.end());
    for (double& weight : weights) weight /= total;
    const int64_t position = is_gradient(node_) ? node_.integers[1][0].value() : -1;
    if (position == 0 || position == 1) {
      const std::vector<double> slopes = products(kAdjoint, row, 2, first, keys);
      const double mean =
          std::transform_reduce(weights.begin(), weights.end(), slopes.begin(), 0.0);
      for (int64_t j = 0; j < keys; ++j) weights[j] *= scale_ * (slopes[j] - mean);
    }
    constexpr size_t kSources[] = {2, 1, 0, kAdjoint};
    const size_t source = kSources[position + 1];
    const int64_t width = operands_[source].shape()[3];
    for (int64_t j = 0; j < keys; ++j) {
      const auto [from, to] = position < 1 ? std::pair(first + j, row) : std::pair(row, first + j);
      for (int64_t d = 0; d < width; ++d)
        result[to * width + d] += weights[j] * reals_[source][from * width + d];
    }
  }

  // Of one row of an operand with `count` rows of another.
  std::vector<double> products(size_t a, int64_t row, size_t b, int64_t first,
                               int64_t count) const {
    const int64_t width = operands_[a].shape()[3];
    const double* const x = reals_[a].data() + row * width;
    std::vector<double> sums(count);
    for (int64_t j = 0; j < count; ++j)
      sums[j] = std::transform_reduce(x, x + width, reals_[b].data() + (first + j) * width, 0.0);
    return sums;
  }

  const Node& node_;
  const std::vector<Array>& operands_;
  double scale_;
  std::vector<std::vector<double>> reals_;
};

void evaluate_attention(const Node& node, const Graph& /*graph*/,
                        const std::vector<Array>& operands, const Array& result) {
  const Reference reference(node, operands);
  std::vector<double> sums(result.elements());
  parallel_for(operands[1].shape()[0] * operands[1].shape()[1], 1, [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head) reference.add_head(head, sums.data());
  });
  for (int64_t i = 0; i < result.elements(); ++i) result.set(i, sums[i]);
}

Value expand_attention(const GraphPointer& graph, const Op& op, const Arguments& arguments) {
  std::vector<Value> heads;
  std::vector<PromotedOperand> types;
  for (const int k : {0, 1, 2}) {
    heads.push_back(real_value(graph, arguments.tensors[k]));
    types.push_back({heads.back().type(), PromotedOperand::Standing::Tensor});
  }
  check_heads(heads[0].shape(), heads[1].shape(), heads[2].shape());
  const DType type = is_floating(common_type(types)) ? common_type(types) : DType::F32;
  for (Value& head : heads) head = as_type(head, size_of(type) == 1 ? DType::F32 : type);
  Value scale = arguments.left_out.contains("scale")
                    ? rsqrt(as_value(graph, max(heads[0].shape()[3], 1)))
                    : real_value(graph, arguments.tensors[kScale]);
  MF_USER_CHECK(scale.shape().empty(), "the scale must be one number, not of shape {}",
                bracketed(scale.shape()));
  // One that can change between calls becomes a factor of q, which must not be rounded to 16 bits.
  if (!is_constant(*graph, scale.id())) {
    for (Value& head : heads) head = as_type(head, arithmetic_type(type));
    heads[0] = heads[0] * as_type(std::exchange(scale, as_value(graph, 1)), heads[0].type());
  }
  Arguments whole = {{heads[0], heads[1], heads[2], scale}, arguments.integers};
  whole.tensors.push_back(arguments.left_out.contains("lengths") ? heads[1].shape()[2]
                                                                 : arguments.tensors.back());
  return as_type(add_node(graph, op, whole), type);
}

std::optional<Value> attention_gradient(const Pullback& at) {
  MF_USER_CHECK(at.position != kScale,
                "attention's scale has a gradient only if it is a scalar or a tensor");
  Arguments arguments = {{}, {at.node.integers[0], {at.position}}};
  for (const size_t k : sequence(kOutput)) arguments.tensors.emplace_back(at.operand(k));
  arguments.tensors.insert(arguments.tensors.end(), {at.result, at.adjoint});
  return add_node(at.result.graph(), find_op("attention_grad"), arguments);
}

Array constant(const Graph& graph, ValueId id) {
  const Node& node = graph[id];
  std::vector<Array> operands;
  for (const ValueId operand : node.operands) operands.push_back(constant(graph, operand));
  Array result(node.type, {});
  node.op->evaluate(node, graph, operands, result);
  return result;
}

void write_out_attention(Node& node, const GraphPointer& graph, const Layout& /*layout*/) {
  const auto operand = [&](size_t k) { return Value(graph, node.operands[k]); };
  const std::vector<Size> q = operand(0).shape();
  const Size keys = operand(1).shape()[2];
  const double scale = constant(*graph, node.operands[kScale]).get(0).real();
  // The library takes a positive scale, so q takes any other's sign.
  const bool is_positive = !(scale <= 0);
  const auto with_sign = [&](const Value& a) { return is_positive ? a : a * (scale < 0 ? -1 : 0); };
  Node call;
  call.op = &find_op("<attention>");
  call.operands = {with_sign(operand(0)).id(), node.operands[1], node.operands[2]};
  call.real = scale == 0 ? 1 : std::abs(scale);
  if (!is_constant(*graph, node.operands[kLengths]) ||
      constant(*graph, node.operands[kLengths]).get(0).real() < static_cast<double>(keys.value())) {
    const Value counts = minimum(maximum(as_type(operand(kLengths), DType::I64), 0), keys);
    const Value rows = broadcast_to(as_type(counts, DType::I32), {q[0]});
    call.operands.insert(call.operands.end(), {rows.id(), where(true, q[2], rows).id()});
  }
  const auto set_result = [&](Node& target, AttentionResult result) {
    std::tie(target.op, target.operands, target.real) = std::tie(call.op, call.operands, call.real);
    target.integers = {node.integers[0], {static_cast<int>(result)}};
  };
  if (!is_gradient(node)) return set_result(node, AttentionResult::Output);
  Node statistics;
  set_result(statistics, AttentionResult::Statistics);
  statistics.shape = {q[0], q[1], q[2], 1};
  call.operands.insert(
      call.operands.begin() + 3,
      {node.operands[kOutput], graph->append(statistics), node.operands[kAdjoint]});
  const AttentionResult result = gradient_of(node.integers[1][0].value());
  if (is_positive || result != AttentionResult::QueryGradient) return set_result(node, result);
  Node unsigned_gradient = statistics;
  set_result(unsigned_gradient, result);
  std::tie(unsigned_gradient.type, unsigned_gradient.shape) = std::tie(node.type, node.shape);
  const ValueId gradient = with_sign({graph, graph->append(unsigned_gradient)}).id();
  node = as_copy_of(std::move(node), gradient);
}

}  // namespace

std::vector<Op> attention_ops() {
  using enum Parameter::Kind;
  const Parameter causal = {"causal", Integer, 0};
  const Parameter scale = {.name = "scale", .is_optional = true};
  const Parameter lengths = {.name = "lengths", .is_optional = true};
  const Op forward = {.name = "attention",
                      .kind = OpKind::Deferred,
                      .parameters = {{"q"}, {"k"}, {"v"}, causal, scale, lengths},
                      .infer = infer_attention,
                      .evaluate = evaluate_attention,
                      .gradient = attention_gradient,
                      .expand = expand_attention,
                      .write_out = write_out_attention};
  Op backward = {"attention_grad",
                 OpKind::Deferred,
                 {{"q"}, {"k"}, {"v"}, causal, {"scale"}, {"lengths"}},
                 infer_attention};
  backward.parameters.insert(backward.parameters.end(),
                             {{"output"}, {"adjoint"}, {"operand", Integer}});
  backward.evaluate = evaluate_attention;
  backward.write_out = write_out_attention;
  return {forward,
          backward,
          {"<attention>", OpKind::Attention, {{"operands", Tensors}, causal, {"result", Integer}}}};
}

}  // namespace meshfuse
