// Ops in which one reduction depends on another. They stay whole until their layouts are known,
// because the way to compute them depends on how long their rows are and who holds them.
#include <bit>
#include <cmath>

#include "base/integer.h"
#include "base/text.h"
#include "ir/builder.h"
#include "ir/ops/family.h"
#include "ir/ops/reduce.h"
#include "ir/ops/rows.h"
#include "meshfuse/ops.h"

namespace meshfuse {
namespace {

Value expand_real(const GraphPointer& graph, const Op& op, const Arguments& arguments) {
  return widely(real_value(graph, arguments.tensors[0]), [&](const Value& a) {
    Arguments widened = arguments;
    widened.tensors[0] = a;
    return add_node(graph, op, widened);
  });
}

Value expand_position(const GraphPointer& graph, const Op& op, const Arguments& arguments) {
  const Value a = real_value(graph, arguments.tensors[0]);
  return add_node(graph, op, {{as_type(a, arithmetic_type(a.type()))}, arguments.integers});
}

// Variance

void infer_var(Node& node, const Graph& graph) {
  infer_reduced_shape(node, graph);
  node.type = graph[node.operands[0]].type;
}

void evaluate_var(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                  const Array& result) {
  const int64_t correction = node.integers[2][0].value();
  for_each_line(operands[0], reduced_dims(node, graph), [&](int64_t position, const Line& line) {
    const double mean =
        sum_over(line, [](double x) { return x; }) / static_cast<double>(line.size());
    const double squares = sum_over(line, [&](double x) { return (x - mean) * (x - mean); });
    result.set(position,
               squares / static_cast<double>(std::max<int64_t>(line.size() - correction, 0)));
  });
}

// Each part's squares are taken about its own mean, so that nothing large cancels.
Value decompose_var(const Node& node, const std::vector<Value>& operands, const Rows& rows) {
  const Value& a = operands[0];
  const Value sums = rows.part("sum", a);
  const Value mean = rows.join("sum", sums) / rows.count();
  const Size freedom = max(rows.count() - node.integers[2][0], 0);
  const auto squared = [](const Value& x) { return x * x; };
  if (rows.are_whole()) return rows.finish("sum", rows.part("sum", squared(a - mean))) / freedom;
  // Ones that depend on `a`, so that they are counted in the same kernel.
  const Value counts = rows.part("sum", where(true, 1, a));
  const auto mean_of = [](const Value& sum, const Value& count) { return sum / maximum(count, 1); };
  const Value deviations = a - mean_of(rows.own(sums), rows.own(counts));
  const Value within = rows.part("sum", squared(deviations));
  // The deviations sum to what rounding took from the part's mean.
  const Value apart = mean_of(sums, counts) - mean;
  const Value between =
      where(gt(counts, 0), apart * (counts * apart + 2 * rows.part("sum", deviations)), 0);
  return rows.finish("sum", within + between) / freedom;
}

std::optional<Value> var_gradient(const Pullback& at) {
  const Value a = at.operand(0);
  const Size freedom = max(reduced_count(at.node, at.graph()) - at.node.integers[2][0], 0);
  const Value factor = 2 * with_reduced_dims(at.adjoint, at) / freedom;
  return factor * (a - mean(a, reduced_dims(at.node, at.graph()), true));
}

// The position of the largest or smallest element

void infer_position(Node& node, const Graph& graph) {
  infer_reduced_shape(node, graph);
  check_not_empty(node, graph);
  node.type = DType::I64;
}

template <bool kLargest>
void evaluate_position(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                       const Array& result) {
  const auto value = [](const auto& number) { return as_complex(number).real(); };
  for_each_line(operands[0], reduced_dims(node, graph), [&](int64_t position, const Line& line) {
    int64_t best = 0;
    for (int64_t i = 1; i < line.size() && !std::isnan(value(line.number(best))); ++i) {
      const Number low = line.number(kLargest ? best : i);
      const Number high = line.number(kLargest ? i : best);
      if (is_floating(line.array.type()) ? !(value(high) <= value(low))
                                         : std::get<int64_t>(high) > std::get<int64_t>(low))
        best = i;
    }
    write_number(DType::I64, best, element_at(result, position));
  });
}

// Integers that hold an element above its place, so that the largest is the first extreme.
struct Keys {
  bool seeks_largest;
  int element_bits;
  DType type;

  int64_t places() const { return int64_t{1} << (type == DType::I32 ? 32 - element_bits : 32); }
  Value backwards(const Value& place) const { return bitwise_xor(place, places() - 1); }
  Value place_in(const Value& key) const {
    return as_type(backwards(bitwise_and(key, places() - 1)), DType::I64);
  }
  Value of(const Value& a, const Value& place) const {
    const Value rising =
        is_floating(a.type())
            ? right_shift(elementwise("<ordinal>", {seeks_largest ? a : -a}), 32 - element_bits)
        : seeks_largest ? a
                        : bitwise_not(a);
    return elementwise("<key>",
                       {as_type(rising, type) * places(), backwards(as_type(place, type))});
  }
};

// Comparing 64-bit keys takes longer than reading narrow elements. So where a row has too many
// places for 32 bits, those keys only find a stretch of it, which is then searched.
Value position_by_keys(const Value& a, int dim, bool largest, const Rows& rows) {
  const int bits = significant_bits(a.id(), *a.graph());
  const Keys keys32 = {largest, bits, DType::I32};
  const Keys keys64 = {largest, bits, DType::I64};
  const int64_t length = power_of_two_from(ceil_div(rows.count().value(), keys32.places()));
  if (length == 1 || bits == 32 || !rows.may_revisit()) {
    const Keys& keys = length == 1 ? keys32 : keys64;
    return keys.place_in(rows.finish("max", rows.part("max", keys.of(a, rows.indices()))));
  }
  const Value stretch = right_shift(rows.indices(), std::countr_zero<uint64_t>(length));
  const Value best = keys32.place_in(rows.join("max", rows.part("max", keys32.of(a, stretch))));
  std::vector<Size> shape = a.shape();
  shape[dim] = length;
  const Value places = minimum(best * length + counting(a.graph(), shape, dim), rows.count() - 1);
  return keys64.place_in(max(keys64.of(gather(a, dim, places), places), {dim}));
}

// The least index at which the extreme occurs. A NaN is the extreme of any row that has one.
template <bool kLargest>
Value decompose_position(const Node& node, const std::vector<Value>& operands, const Rows& rows) {
  const Value& a = operands[0];
  if (size_of(a.type()) <= 4 && rows.count().value() <= INT32_MAX)
    return position_by_keys(a, reduced_dims(node, *a.graph())[0], kLargest, rows);
  const char* const extreme = kLargest ? "max" : "min";
  const auto only_where = [&](const Value& x, const Value& best, const Value& indices) {
    return where(logical_or(eq(x, best), ne(x, x)), indices, rows.count());
  };
  const Value extremes = rows.part(extreme, a);
  Value first = rows.part("min", only_where(a, rows.own(extremes), rows.indices()));
  if (!rows.are_whole()) first = only_where(extremes, rows.join(extreme, extremes), first);
  return as_type(rows.finish("min", first), DType::I64);
}

// Softmax and its logarithm

void infer_softmax(Node& node, const Graph& graph) {
  reduced_dims(node, graph);
  infer_copy(node, graph);
}

// What log_softmax takes off each element: first the largest, and then a logarithm.
std::pair<double, double> offsets_of(const Line& line) {
  double top = -HUGE_VAL;
  for (int64_t i = 0; i < line.size(); ++i) top = std::max(top, line.real(i));
  return {top, std::log(sum_over(line, [&](double x) { return std::exp(x - top); }))};
}

template <bool kLogarithm>
void evaluate_softmax(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                      const Array& result) {
  for_each_line(operands[0], reduced_dims(node, graph), [&](int64_t, const Line& line) {
    const auto [top, logarithm] = offsets_of(line);
    for (int64_t i = 0; i < line.size(); ++i) {
      const double shifted = line.real(i) - top - logarithm;
      result.set(line.position(i), kLogarithm ? shifted : std::exp(shifted));
    }
  });
}

Value exp_below(const Value& a, const Value& top) { return elementwise("<fast exp>", {a - top}); }

struct Exponentials {
  Value top, total;
};

// Online: each part sums against its own maximum, and is scaled to the row's afterwards.
Exponentials exponentials_of(const Value& a, const Rows& rows) {
  const Value tops = rows.part("max", a);
  if (rows.are_whole()) return {tops, rows.part("sum", exp_below(a, tops))};
  // A part that is all -inf must add nothing, not NaN.
  const double lowest = a.type() == DType::F64 ? std::numeric_limits<double>::lowest()
                                               : std::numeric_limits<float>::lowest();
  const Value totals = rows.part("sum", exp_below(a, maximum(rows.own(tops), lowest)));
  const Value top = rows.join("max", tops);
  return {top, rows.join("sum", totals * exp_below(tops, top))};
}

template <bool kLogarithm>
Value decompose_softmax(const Node& /*node*/, const std::vector<Value>& operands,
                        const Rows& rows) {
  const Value& a = operands[0];
  if (rows.count().is(0)) return a;
  const auto [top, total] = exponentials_of(a, rows);
  return kLogarithm ? a - top - log(total) : exp_below(a, top) * (1 / total);
}

template <bool kLogarithm>
std::optional<Value> softmax_gradient(const Pullback& at) {
  const std::vector<int> dims = reduced_dims(at.node, at.graph());
  if (kLogarithm) return at.adjoint - exp(at.result) * sum(at.adjoint, dims, true);
  return at.result * (at.adjoint - sum(at.adjoint * at.result, dims, true));
}

// Cross entropy

void infer_cross_entropy(Node& node, const Graph& graph) {
  const Node& logits = graph[node.operands[0]];
  const Node& ids = graph[node.operands[1]];
  check_ids(ids);
  MF_USER_CHECK(
      !logits.shape.empty() && std::equal(logits.shape.begin(), logits.shape.end() - 1,
                                          ids.shape.begin(), ids.shape.end(), may_be_equal),
      "logits of shape {} need an id for each row, not ids of shape {}", bracketed(logits.shape),
      bracketed(ids.shape));
  infer_reduced_shape(node, graph);
  check_not_empty(node, graph);
  node.type = logits.type;
}

void evaluate_cross_entropy(const Node& node, const Graph& graph,
                            const std::vector<Array>& operands, const Array& result) {
  for_each_line(operands[0], reduced_dims(node, graph), [&](int64_t position, const Line& line) {
    const auto [top, logarithm] = offsets_of(line);
    const int64_t id = read_id(node, operands[1], position, line.size());
    result.set(position, logarithm - (line.real(id) - top));
  });
}

Value decompose_cross_entropy(const Node& /*node*/, const std::vector<Value>& operands,
                              const Rows& rows) {
  const Value& logits = operands[0];
  const auto [top, total] = exponentials_of(logits, rows);
  const Value chosen = gather(logits, -1, reshape(operands[1], top.shape()));
  return reshape(log(total) - (chosen - top), operands[1].shape());
}

std::optional<Value> cross_entropy_gradient(const Pullback& at) {
  const Value logits = at.operand(0);
  const Size classes = logits.shape().back();
  const Value is_chosen = eq(counting(logits.graph(), {classes}, 0),
                             unsqueezed(from_front(at.operand(1), classes), -1));
  return unsqueezed(at.adjoint, -1) * (softmax(logits, -1) - is_chosen);
}

}  // namespace

std::vector<Op> statistic_ops() {
  using enum Parameter::Kind;
  const auto row = [](std::string_view name, std::vector<Parameter> parameters, auto expand,
                      auto infer, auto factors, auto evaluate, auto decompose,
                      decltype(Op::gradient) gradient = nullptr) {
    Op op = {name,  OpKind::Statistic, std::move(parameters), infer, factors, evaluate, gradient,
             expand};
    op.decompose = decompose;
    return op;
  };
  const std::vector<Parameter> along = {{"a"}, {"dim", Integer}};
  return {
      row("var", {{"a"}, {"dims", Integers}, {"keepdim", Integer, 0}, {"correction", Integer, 0}},
          expand_real, infer_var, reduce_factors, evaluate_var, decompose_var, var_gradient),
      row("argmax", along, expand_position, infer_position, reduce_factors, evaluate_position<true>,
          decompose_position<true>),
      row("argmin", along, expand_position, infer_position, reduce_factors,
          evaluate_position<false>, decompose_position<false>),
      row("softmax", along, expand_real, infer_softmax, broadcast_factors, evaluate_softmax<false>,
          decompose_softmax<false>, softmax_gradient<false>),
      row("log_softmax", along, expand_real, infer_softmax, broadcast_factors,
          evaluate_softmax<true>, decompose_softmax<true>, softmax_gradient<true>),
      row("cross_entropy", {{"logits"}, {"ids"}}, expand_real, infer_cross_entropy, reduce_factors,
          evaluate_cross_entropy, decompose_cross_entropy, cross_entropy_gradient)};
}

}  // namespace meshfuse
