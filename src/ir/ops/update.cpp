// Ops that replace some of a tensor's elements.
#include <utility>

#include "ir/ops/family.h"

namespace meshfuse {
namespace {

// Up to here, comparing all pairs of ids is quicker than a table of all positions.
constexpr int64_t kMostIdsCompared = 2048;

// The shape of a[ids, ..], and how many of its dimensions are those of the ids.
std::pair<std::vector<Size>, size_t> picked_shape(const Node& node, const Graph& graph) {
  const std::vector<Size>& whole = graph[node.operands[0]].shape;
  const size_t count = node.operands.size() - 2;
  MF_USER_CHECK(count >= 1 && count <= whole.size(), "shape {} cannot take {} lists of ids",
                bracketed(whole), count);
  std::vector<Size> shape;
  for (size_t k = 1; k <= count; ++k) {
    const Node& ids = graph[node.operands[k]];
    check_ids(ids);
    const std::optional<std::vector<Size>> both = broadcast(shape, ids.shape);
    MF_USER_CHECK(both, "ids of shapes {} and {} do not broadcast", bracketed(shape),
                  bracketed(ids.shape));
    shape = *both;
  }
  const size_t id_dims = shape.size();
  shape.insert(shape.end(), whole.begin() + count, whole.end());
  return {shape, id_dims};
}

void infer_index_put(Node& node, const Graph& graph) {
  infer_copy(node, graph);
  const std::vector<Size> picked = picked_shape(node, graph).first;
  const std::vector<Size>& given = graph[node.operands.back()].shape;
  MF_USER_CHECK(broadcasts_to(given, picked), "b has shape {}, but the ids pick {} of {}",
                bracketed(given), bracketed(picked), bracketed(node.shape));
}

void evaluate_index_put(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                        const Array& result) {
  evaluate_copy(node, graph, operands, result);
  const auto [sizes, id_dims] = picked_shape(node, graph);
  const Shape picked = values_of(sizes);
  const Array all_ids(DType::Bool, {picked.begin(), picked.begin() + id_dims});
  const size_t count = operands.size() - 2;
  const std::vector<int64_t> steps = row_major_strides(result.shape());
  std::vector<std::vector<int64_t>> strides = {{steps.begin() + count, steps.end()}};
  strides[0].insert(strides[0].begin(), id_dims, 0);
  for (size_t k = 1; k <= count; ++k)
    strides.emplace_back(broadcast_strides(operands[k], all_ids)).resize(picked.size());
  strides.push_back(broadcast_strides(operands.back(), Array(DType::Bool, picked)));
  const auto put = [&](int64_t /*position*/, const Offsets& at) {
    int64_t target = at[0];
    for (size_t k = 1; k <= count; ++k)
      target += read_id(node, operands[k], at[k], result.shape()[k - 1]) * steps[k - 1];
    convert_element(operands.back(), at.back(), result, target);
  };
  for_each_element(picked, strides, put, /*grain=*/INT64_MAX);
}

void infer_update_slice(Node& node, const Graph& graph) {
  infer_copy(node, graph);
  const int dim = dim_of(node, graph);
  const std::vector<Size>& given = graph[node.operands[1]].shape;
  const Node& start = graph[node.operands[2]];
  MF_USER_CHECK(start.shape.empty() && category_of(start.type) == Category::Integer,
                "the start must be one integer, not {}{}", name_of(start.type),
                bracketed(start.shape));
  check_alike_but_for(dim, node.shape, given);
  if (!given[dim].known() || !node.shape[dim].known()) return;
  const int64_t extent = node.shape[dim].value();
  const bool is_fixed = start.op->kind == OpKind::Literal && start.integers[0][0].known();
  const int64_t first = is_fixed ? start.integers[0][0].value() : 0;
  MF_USER_CHECK(
      first >= -extent && (first < 0 ? first + extent : first) <= extent - given[dim].value(),
      "{} elements{} do not fit in dimension {} of {}", given[dim].value(),
      is_fixed ? formatted(" from {} on", first) : "", dim, bracketed(node.shape));
}

void evaluate_update_slice(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                           const Array& result) {
  evaluate_copy(node, graph, operands, result);
  const int dim = dim_of(node, graph);
  const int64_t extent = result.shape()[dim];
  const int64_t last = extent - operands[1].shape()[dim];
  const int64_t given = std::get<int64_t>(read_number(operands[2].type(), operands[2].data()));
  const int64_t start = given < 0 && given >= -extent ? given + extent : given;
  if (start < 0 || start > last) throw Error(bad_start_message("update_slice", given, last));
  const std::vector<int64_t> steps = row_major_strides(result.shape());
  for_each_element(operands[1].shape(), {steps}, [&](int64_t position, const Offsets& at) {
    convert_element(operands[1], position, result, at[0] + start * steps[dim]);
  });
}

// The new elements take the type of the old.
Value expand_put(const GraphPointer& graph, const Op& op, const Arguments& arguments) {
  Arguments converted = arguments;
  const Value a = as_value(graph, arguments.tensors[0]);
  Operand& given = op.name == "index_put" ? converted.tensors.back() : converted.tensors[1];
  const Value b = as_value(graph, given);
  MF_USER_CHECK(category_of(b.type()) <= category_of(a.type()), "{} cannot be put into {}",
                name_of(b.type()), name_of(a.type()));
  check_literal_fits((*graph)[b.id()], a.type());
  given = as_type(b, a.type());
  return add_node(graph, op, converted);
}

// The operands are the old elements, the keys and the new elements.
Factors update_factors(const Node& node, const Graph& graph, size_t operand) {
  const auto [first, count] = updated_dims(node);
  const int key_dims = static_cast<int>(graph[node.operands[1]].shape.size());
  Factors factors(graph[node.operands[operand]].shape.size());
  for (int dim = 0; dim < std::ssize(factors) && operand != 1; ++dim) {
    if (operand == 0 || dim < first) {
      factors[dim] = dim;
    } else if (dim >= first + key_dims) {
      factors[dim] = dim - key_dims + count;
    }
  }
  return factors;
}

Value is_within(const Value& ids, const Size& low, const Size& end) {
  return logical_and(ge(ids, low), lt(ids, end));
}

// Of equal keys the last stays, and the others become `positions`.
Value without_repeats(const Value& given, const Size& positions) {
  const GraphPointer& graph = given.graph();
  const std::vector<Size> shape = given.shape();
  const Size count = elements_of(shape);
  if (count.value() <= 1) return given;
  const Value keys = reshape(given, {count});
  const Value turns = counting(graph, {count}, 0);
  const auto last_of_each = [&] {
    if (count.value() <= kMostIdsCompared)
      return max(where(eq(reshape(keys, {count, 1}), keys), turns, -1), {1});
    const Value none = apply(graph, find_op("full"), {{-1}, {{positions + 1}}, DType::I64});
    return index_select(
        add_node(graph, find_op("<update to maximum>"), {{none, keys, turns}, {{0}, {1}}}), 0,
        keys);
  };
  return reshape(where(eq(last_of_each(), turns), keys, positions), shape);
}

void make_update(Node& node, int first, int count, const Value& keys, const Value& b) {
  node.op = &find_op("<update>");
  node.operands = {node.operands[0], keys.id(), b.id()};
  node.integers = {{first}, {count}};
}

void write_out_update_slice(Node& node, const GraphPointer& graph, const Layout& /*layout*/) {
  const int dim = dim_of(node, *graph);
  const Value b(graph, node.operands[1]);
  const Value given = as_type({graph, node.operands[2]}, DType::I64);
  const Size& extent = node.shape[dim];
  const Size length = b.shape()[dim];
  const Value start = where(is_within(given, 0 - extent, 0), given + extent, given);
  const Size starts = extent - length + 1;
  const Value fits = is_within(start, 0, starts);
  const Value id = where(fits, start, where(lt(given, 0), given - starts, given));
  const Value keys = where(fits, from_front(id, starts) + counting(graph, {length}, 0), extent);
  make_update(node, dim, 1, keys, b);
}

void write_out_index_put(Node& node, const GraphPointer& graph, const Layout& /*layout*/) {
  const std::vector<Size> picked = picked_shape(node, *graph).first;
  const int count = static_cast<int>(node.operands.size()) - 2;
  std::optional<Value> keys;
  std::optional<Value> are_good;
  Size positions = 1;
  for (const int dim : sequence(count)) {
    const Value ids = as_type({graph, node.operands[dim + 1]}, DType::I64);
    const Size& extent = node.shape[dim];
    const Value is_good = is_within(ids, 0 - extent, extent);
    keys = keys ? *keys * extent + from_front(ids, extent) : from_front(ids, extent);
    are_good = are_good ? logical_and(*are_good, is_good) : is_good;
    positions = positions * extent;
  }
  make_update(node, 0, count, without_repeats(where(*are_good, *keys, positions), positions),
              broadcast_to({graph, node.operands.back()}, picked));
}

std::optional<Value> update_slice_gradient(const Pullback& at) {
  const int dim = dim_of(at.node, at.graph());
  const Value b = at.operand(1);
  if (at.position == 0) return update_slice(at.adjoint, full_like(b, 0), dim, at.operand(2));
  return index_select(at.adjoint, dim, counting(b.graph(), {b.shape()[dim]}, 0) + at.operand(2));
}

// Where ids repeat, only the element that stays has an effect.
std::optional<Value> index_put_gradient(const Pullback& at) {
  const GraphPointer& graph = at.result.graph();
  std::vector<Value> ids;
  for (size_t k = 1; k + 1 < at.node.operands.size(); ++k) ids.push_back(at.operand(k));
  if (at.position == 0) return index_put(at.adjoint, ids, 0);
  Value keys = as_value(graph, 0);
  for (size_t dim = 0; dim < ids.size(); ++dim)
    keys = keys * at.node.shape[dim] + from_front(ids[dim], at.node.shape[dim]);
  const auto rest = at.node.shape.begin() + std::ssize(ids);
  std::vector<Size> flat = {elements_of({at.node.shape.begin(), rest})};
  const Value turns = reshape(counting(graph, {elements_of(keys.shape())}, 0), keys.shape());
  Value stays =
      eq(index_select(index_put(counting(graph, flat, 0), {keys}, turns), 0, keys), turns);
  for (auto size = rest; size != at.node.shape.end(); ++size) {
    flat.push_back(*size);
    stays = unsqueezed(stays, -1);
  }
  return where(stays, index_select(reshape(at.adjoint, flat), 0, keys), 0);
}

}  // namespace

std::string bad_start_message(const std::string& site, int64_t start, int64_t last) {
  return formatted("{}: start {} is out of range: b fits from 0 to {}", site, start, last);
}

std::pair<int, int> updated_dims(const Node& node) {
  return {node.integers[0][0].value(), node.integers[1][0].value()};
}

std::vector<Op> update_ops() {
  using enum Parameter::Kind;
  const Op update = {"<update>",
                     OpKind::Update,
                     {{"a"}, {"keys"}, {"b"}, {"first", Integer}, {"count", Integer}},
                     infer_copy,
                     update_factors};
  Op to_maximum = update;
  to_maximum.name = "<update to maximum>";
  to_maximum.scalar = &find_scalar_op("maximum");
  return {update,
          to_maximum,
          {.name = "index_put",
           .kind = OpKind::Deferred,
           .parameters = {{"a"}, {"ids", Tensors}, {"b"}},
           .infer = infer_index_put,
           .evaluate = evaluate_index_put,
           .gradient = index_put_gradient,
           .expand = expand_put,
           .write_out = write_out_index_put},
          {.name = "update_slice",
           .kind = OpKind::Deferred,
           .parameters = {{"a"}, {"b"}, {"dim", Integer}, {"start"}},
           .infer = infer_update_slice,
           .evaluate = evaluate_update_slice,
           .gradient = update_slice_gradient,
           .expand = expand_put,
           .write_out = write_out_update_slice}};
}

}  // namespace meshfuse
