// Ops in which each element depends on those before it: in position, or in size.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/integer.h"
#include "ir/ops/family.h"
#include "ir/ops/reduce.h"

namespace meshfuse {
namespace {

// The last dimension as `count` rows of `length`, filled up with `fill`.
Value in_rows(const Value& a, const Size& count, const Size& length, const Operand& fill) {
  std::vector<Size> shape = a.shape();
  const Size missing = count * length - std::exchange(shape.back(), count);
  shape.push_back(length);
  return reshape(missing.is(0) ? a : pad(a, -1, 0, missing, fill), shape);
}

// The last two dimensions as one.
Value joined(const Value& a) {
  std::vector<Size> shape = a.shape();
  shape[shape.size() - 2] = shape[shape.size() - 2] * shape.back();
  shape.pop_back();
  return reshape(a, shape);
}

Value along_last(const Value& a) {
  return counting(a.graph(), a.shape(), static_cast<int>(a.shape().size()) - 1);
}

// An op's first operand with its dimension last, and how ranks hold that.
class Lines {
 public:
  Lines(const Node& node, const GraphPointer& graph, const Layout& layout)
      : elements(transpose({graph, node.operands[0]}, dim_of(node, *graph), -1)),
        dim_(dim_of(node, *graph)),
        layout_(ownership_of(layout)) {
    if (!layout.mesh) return;
    std::swap(layout_.splits[dim_], layout_.splits.back());
    for (Split& split : layout_.splits.back()) {
      ranks *= ranks_along(layout, split);
      split = {split.axis};
    }
  }

  /// A row for each rank along the line.
  Value by_rank(const Value& a, const Operand& fill) const {
    Layout layout = layout_;
    layout.splits.emplace_back();
    return copy(in_rows(a, ranks, (a.shape().back() + ranks - 1) / ranks, fill)).pin(layout);
  }

  Value gathered(const Value& a) const {
    Layout layout = layout_;
    layout.splits.back().clear();
    return copy(copy(a).pin(layout_)).pin(layout);
  }

  void replace(Node& node, const Value& result) const {
    node = as_copy_of(node, as_type(transpose(result, dim_, -1), node.type).id());
  }

  Value elements;
  int64_t ranks = 1;

 private:
  int dim_;
  Layout layout_;
};

// Running sums

void infer_cumsum(Node& node, const Graph& graph) {
  dim_of(node, graph);
  checked_flag("reverse", node.integers[1][0]);
  infer_copy(node, graph);
}

void evaluate_cumsum(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                     const Array& result) {
  const ScalarOp& add = find_scalar_op("add");
  for_each_line(operands[0], reduced_dims(node, graph), [&](int64_t, const Line& line) {
    Number total = round_to(node.type, int64_t{0});
    for (int64_t step = 0; step < line.size(); ++step) {
      const int64_t i = node.integers[1][0].is(1) ? line.size() - 1 - step : step;
      total = add.evaluate(total, line.number(i));
      write_number(node.type, total, element_at(result, line.position(i)));
    }
  });
}

Value running_sums(const Value& a, bool reverse);

// Of rows that follow each other, given the sum of each.
Value running_sums(const Value& rows, const Value& totals, const Size& length, bool reverse) {
  const Value before = pad(running_sums(totals, reverse), -1, reverse ? -1 : 1, reverse ? 1 : -1);
  return slice(joined(running_sums(rows, reverse) + unsqueezed(before, -1)), -1, 0, length);
}

Value running_sums(const Value& a, bool reverse) {
  constexpr int kBlock = 16;
  const Size length = a.shape().back();
  if (length.value() > kBlock) {
    const Value rows = in_rows(a, (length + kBlock - 1) / kBlock, kBlock, 0);
    return running_sums(rows, sum(rows, {-1}), length, reverse);
  }
  const Value own = unsqueezed(along_last(a), -1);
  const Value other = unsqueezed(along_last(a), -2);
  return sum(where(reverse ? ge(other, own) : le(other, own), unsqueezed(a, -2), 0), {-1});
}

void write_out_cumsum(Node& node, const GraphPointer& graph, const Layout& layout) {
  const Lines lines(node, graph, layout);
  const bool reverse = node.integers[1][0].is(1);
  const Size length = lines.elements.shape().back();
  if (lines.ranks == 1 || length.is(0))
    return lines.replace(node, running_sums(lines.elements, reverse));
  const Value rows = lines.by_rank(lines.elements, 0);
  lines.replace(node, running_sums(rows, lines.gathered(sum(rows, {-1})), length, reverse));
}

std::optional<Value> cumsum_gradient(const Pullback& at) {
  return cumsum(at.adjoint, dim_of(at.node, at.graph()), at.node.integers[1][0].is(0));
}

// The largest elements

void infer_top(Node& node, const Graph& graph) {
  const Node& a = graph[node.operands[0]];
  const int dim = dim_of(node, graph);
  const Size& k = node.integers[1][0];
  MF_USER_CHECK(!k.known() || (k.value() >= 0 &&
                               (!a.shape[dim].known() || k.value() <= a.shape[dim].value())),
                "dimension {} of shape {} has no {} largest elements", dim, bracketed(a.shape),
                k.to_string());
  node.type = node.op->name == "topk" ? a.type : DType::I64;
  (node.shape = a.shape)[dim] = k;
}

void evaluate_top(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                  const Array& result) {
  const int dim = dim_of(node, graph);
  const int64_t k = result.shape()[dim];
  const int64_t inner = row_major_strides(result.shape())[dim];
  for_each_line(operands[0], {dim}, [&](int64_t position, const Line& line) {
    std::vector<int64_t> order(line.size());
    std::ranges::iota(order, 0);
    std::ranges::stable_sort(order, [&](int64_t i, int64_t j) {
      if (!is_floating(line.array.type()))
        return std::get<int64_t>(line.number(i)) > std::get<int64_t>(line.number(j));
      return !std::isnan(line.real(j)) && !(line.real(i) <= line.real(j));
    });
    for (int64_t i = 0; i < k; ++i) {
      write_number(node.type, node.op->name == "topk" ? line.number(order[i]) : order[i],
                   element_at(result, (position / inner * k + i) * inner + position % inner));
    }
  });
}

// Above every index, with room to tell fillers apart.
constexpr int64_t kFiller = INT64_MAX / 2;

// Elements with their first indices, which decide between equals.
struct Entries {
  Value keys, indices;

  template <class Function>
  Entries map(Function function) const {
    return {function(keys), function(indices)};
  }

  Entries at(const Value& positions) const {
    return map([&](const Value& a) { return gather(a, -1, positions); });
  }

  Value precedes(const Entries& other) const {
    const auto is_above = [](const Value& a, const Value& b) {
      return logical_and(eq(b, b), logical_not(le(a, b)));
    };
    return where(lt(indices, other.indices), logical_not(is_above(other.keys, keys)),
                 is_above(keys, other.keys));
  }

  // What `fill_up` adds comes after all else.
  template <class Function>
  Entries filled(Function fill_up) const {
    const Number lowest = identity_of(find_scalar_op("maximum"), keys.type());
    return {is_floating(keys.type()) ? fill_up(keys, -HUGE_VAL)
                                     : fill_up(keys, std::get<int64_t>(lowest)),
            fill_up(indices, INT64_MAX)};
  }
};

// Each counts those that precede it.
Value top_by_counting(const Entries& given, const Size& k) {
  const Value positions = along_last(given.keys);
  const Entries entries = {given.keys, minimum(given.indices, kFiller + positions)};
  const Entries own = entries.map([](const Value& a) { return unsqueezed(a, -1); });
  const Entries other = entries.map([](const Value& a) { return unsqueezed(a, -2); });
  const Value places = add_node(own.keys.graph(), find_op("sum"),
                                {{cast(other.precedes(own), DType::I32)}, {{-1}, {false}}});
  const Value is_wanted = eq(unsqueezed(places.cut(), -2), counting(places.graph(), {k, 1}, 0));
  return max(where(is_wanted, unsqueezed(positions, -2), 0), {-1});
}

// A bitonic network.
Value top_by_sorting(const Entries& given, const Size& k) {
  const int64_t length = given.keys.shape().back().value();
  const int64_t padded = power_of_two_from(length);
  const Entries entries = given.filled(
      [&](const Value& a, const Operand& fill) { return pad(a, -1, 0, padded - length, fill); });
  const Value own = counting(given.keys.graph(), {padded}, 0);
  const auto has_bit = [&](int64_t bit) { return ne(bitwise_and(own, Size::at_run_time(bit)), 0); };
  Value order = broadcast_to(own, entries.keys.shape());
  for (int64_t run = 2; run <= padded; run *= 2) {
    for (int64_t apart = run / 2; apart > 0; apart /= 2) {
      const Value other = index_select(order, -1, bitwise_xor(own, Size::at_run_time(apart)));
      const Value comes_first = eq(has_bit(apart), has_bit(run));
      order =
          where(eq(entries.at(order).precedes(entries.at(other)), comes_first), order, other).cut();
    }
  }
  return minimum(slice(order, -1, 0, k), length - 1);
}

// The positions of the first `k` in order. They lie in the `k` rows whose own first come first.
Value top_positions(const Entries& entries, const Size& k) {
  constexpr int64_t kShortLine = 64;
  constexpr int64_t kMostComparisons = int64_t{1} << 24;
  const Size length = entries.keys.shape().back();
  if (length.value() <= kShortLine ||
      product(values_of(entries.keys.shape())) <= kMostComparisons / length.value())
    return top_by_counting(entries, k);
  const auto width = static_cast<int64_t>(std::sqrt(length.value() / k.value()));
  if (width < 2) return top_by_sorting(entries, k);
  const Entries rows = entries.filled([&](const Value& a, const Operand& fill) {
    return in_rows(a, (length + width - 1) / width, width, fill);
  });
  const Value tops = max(rows.keys, {-1}, true);
  const Value is_top = logical_or(eq(rows.keys, tops), ne(rows.keys, rows.keys));
  const Entries firsts = {joined(tops).cut(),
                          min(where(is_top, rows.indices, INT64_MAX), {-1}).cut()};
  const Value chosen = unsqueezed(top_positions(firsts, k).cut(), -1);
  const Entries candidates =
      rows.map([&](const Value& a) { return joined(gather(a, -2, chosen)).cut(); });
  const Value among = top_positions(candidates, k);
  return minimum(gather(joined(chosen), -1, floordiv(among, width)) * width + mod(among, width),
                 length - 1);
}

void write_out_top(Node& node, const GraphPointer& graph, const Layout& layout) {
  const Lines lines(node, graph, layout);
  const Size k = node.integers[1][0];
  if (product(values_of(node.shape)) == 0)
    return lines.replace(node, slice(lines.elements, -1, 0, k));
  const Value keys = as_type(lines.elements, arithmetic_type(lines.elements.type()));
  Entries entries = {keys, along_last(keys)};
  if (lines.ranks > 1) {
    const Value order = broadcast_to(entries.indices, keys.shape());
    const Entries shares = Entries{keys, order}.filled(
        [&](const Value& a, const Operand& fill) { return lines.by_rank(a, fill); });
    entries = shares.at(top_positions(shares, min(k, shares.keys.shape().back())))
                  .map([&](const Value& a) { return lines.gathered(joined(a)); });
  }
  entries = entries.at(top_positions(entries, k));
  lines.replace(node, node.op->name == "topk" ? entries.keys : entries.indices);
}

std::optional<Value> top_gradient(const Pullback& at) {
  const int dim = dim_of(at.node, at.graph());
  return scattered(at.adjoint, dim, argtopk(at.operand(0), dim, at.node.integers[1][0]),
                   at.operand(0));
}

Value expand_top(const GraphPointer& graph, const Op& op, const Arguments& arguments) {
  return add_node(graph, op, {{real_value(graph, arguments.tensors[0])}, arguments.integers});
}

}  // namespace

std::vector<Op> ordering_ops() {
  using enum Parameter::Kind;
  const Parameter dim = {"dim", Integer};
  const Op top = {.name = "topk",
                  .kind = OpKind::Statistic,
                  .parameters = {{"a"}, dim, {"k", Integer}},
                  .infer = infer_top,
                  .factors = reduce_factors,
                  .evaluate = evaluate_top,
                  .gradient = top_gradient,
                  .expand = expand_top,
                  .write_out = write_out_top};
  Op positions = top;
  positions.name = "argtopk";
  return {top,
          positions,
          {.name = "cumsum",
           .kind = OpKind::Statistic,
           .parameters = {{"a"}, dim, {"reverse", Integer, 0}},
           .infer = infer_cumsum,
           .factors = broadcast_factors,
           .evaluate = evaluate_cumsum,
           .gradient = cumsum_gradient,
           .expand = expand_reduce,
           .write_out = write_out_cumsum}};
}

}  // namespace meshfuse
