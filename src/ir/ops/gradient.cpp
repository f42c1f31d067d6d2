// Reverse mode, as ops that are added to the graph.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/ops/family.h"
#include "ir/ops/reduce.h"

namespace meshfuse {
namespace {

// Undoes broadcasting and promotion.
Value fitted(Value term, const Value& operand) {
  const std::vector<Size> wanted = operand.shape();
  const std::vector<Size> given = term.shape();
  std::vector<Size> opened;
  std::vector<int> summed;
  for (size_t dim = 0, extra = given.size() - wanted.size(); dim < given.size(); ++dim) {
    const Size own = dim < extra ? 1 : wanted[dim - extra];
    if (dim < extra || own != given[dim]) summed.push_back(static_cast<int>(opened.size()));
    // Whether a name is broadcast is known only once it has a value.
    const bool is_open = !own.is(1) && own != given[dim];
    if (is_open) opened.push_back(given[dim] / max(own, 1));
    opened.push_back(is_open ? own : given[dim]);
  }
  if (category_of(term.type()) > category_of(operand.type())) term = real(term);
  if (opened != given) term = reshape(term, opened);
  if (!summed.empty()) term = sum(term, summed);
  if (term.shape() != wanted) term = reshape(term, wanted);
  return as_type(term, operand.type());
}

// A value with replicas may have been gathered, and its adjoint is then best left pending.
Value pinned_like(const Value& adjoint, const Node& node) {
  size_t axes = 0;
  for (const std::vector<Split>& splits : node.layout.splits) axes += splits.size();
  if (!node.layout.mesh ||
      (node.op->kind != OpKind::Input && axes < node.layout.mesh->axes().size()))
    return adjoint;
  return copy(adjoint).pin(resolved(ownership_of(node.layout)));
}

// For each floating value on a way from `first` to `loss`, its users on one, the last first.
std::map<ValueId, std::vector<std::pair<ValueId, size_t>>> ways(const Graph& graph, ValueId first,
                                                                ValueId loss) {
  std::vector<bool> depends(graph.size());
  depends[first] = true;
  for (ValueId id = first + 1; id <= loss; ++id) {
    depends[id] = is_floating(graph[id].type) &&
                  std::ranges::any_of(graph[id].operands, [&](ValueId k) { return depends[k]; });
  }
  std::map<ValueId, std::vector<std::pair<ValueId, size_t>>> users = {{loss, {}}};
  for (ValueId id = loss; id > first; --id) {
    for (size_t k = 0; k < graph[id].operands.size() && users.contains(id); ++k) {
      if (depends[graph[id].operands[k]]) users[graph[id].operands[k]].emplace_back(id, k);
    }
  }
  return users;
}

bool is_all_ones(const Graph& graph, ValueId id) {
  for (OpKind kind = graph[id].op->kind;
       kind == OpKind::Move || kind == OpKind::Reshape || kind == OpKind::Cast;
       kind = graph[id].op->kind)
    id = graph[id].operands[0];
  return graph[id].op->kind == OpKind::Literal &&
         graph[id].integers == std::vector<std::vector<Size>>{{1}};
}

std::optional<Value> pulled_back(const Value& user, const Value& adjoint, size_t position) {
  const Pullback at = {(*user.graph())[user.id()], user, adjoint, position};
  MF_USER_CHECK(at.node.op->gradient != nullptr, "{} has no gradient", at.node.op->name);
  // sum(y * g) is how a program says that g is the adjoint of y, and that is to cost no pass.
  const std::optional<Value> term =
      at.node.op->name == "mul" && is_all_ones(at.graph(), adjoint.id())
          ? broadcast_to(as_type(at.operand(1 - position), user.type()), user.shape())
          : at.node.op->gradient(at);
  return term ? std::optional(fitted(*term, at.operand(position))) : std::nullopt;
}

Value expand_grad(const GraphPointer& graph, const Op& /*op*/, const Arguments& arguments) {
  const Value loss = as_value(graph, arguments.tensors[0]);
  const Value a = as_value(graph, arguments.tensors[1]);
  MF_USER_CHECK(loss.shape().empty() && category_of(loss.type()) == Category::Real,
                "the loss must be one real floating-point number, not {}{}", name_of(loss.type()),
                bracketed(loss.shape()));
  MF_USER_CHECK(is_floating(a.type()), "{} is {}, which has no gradient", graph->label(a.id()),
                name_of(a.type()));
  std::map<ValueId, std::optional<ValueId>>& known = graph->adjoints[loss.id()];
  if (known.empty()) known[loss.id()] = full_like(loss, 1).id();
  const auto users = ways(*graph, a.id(), loss.id());
  for (const auto& entry : std::views::reverse(users)) {
    if (known.contains(entry.first)) continue;
    std::optional<Value> total;
    for (const auto& [user, position] : entry.second) {
      const std::optional<ValueId> adjoint = known.at(user);
      const auto term =
          adjoint ? pulled_back({graph, user}, {graph, *adjoint}, position) : std::nullopt;
      if (term) total = total ? *total + *term : *term;
    }
    known[entry.first] =
        total ? std::optional(pinned_like(*total, Node((*graph)[entry.first])).id()) : std::nullopt;
  }
  const auto found = known.find(a.id());
  const Value result = found != known.end() && found->second
                           ? Value(graph, *found->second)
                           : pinned_like(full_like(a, 0), Node((*graph)[a.id()]));
  // A value of its own, for the caller to name or pin.
  return category_of(a.type()) == Category::Complex ? conj(result) : copy(result);
}

}  // namespace

Value with_reduced_dims(const Value& value, const Pullback& at) {
  std::vector<Size> shape = at.operand(0).shape();
  for (const int dim : reduced_dims(at.node, at.graph())) shape[dim] = 1;
  return value.shape() == shape ? value : reshape(value, shape);
}

Value scattered(const Value& terms, int dim, const Value& ids, const Value& table) {
  // Up to here, comparing each position with each id is quick, and keeps every split.
  constexpr int64_t kMostCompared = 64;
  const GraphPointer& graph = terms.graph();
  std::vector<Size> shape = terms.shape();
  const Size count = std::exchange(shape[dim], table.shape()[dim]);
  const Value positions = from_front(ids, shape[dim]);
  if (count.known() && count.value() <= kMostCompared) {
    const Value is_read =
        eq(unsqueezed(positions, dim + 1), unsqueezed(counting(graph, shape, dim), dim));
    return sum(where(is_read, unsqueezed(terms, dim + 1), 0), {dim});
  }
  Value flat = as_type(as_value(graph, 0), DType::I64);
  for (const int d : sequence(shape.size()))
    flat = flat * shape[d] + (d == dim ? positions : counting(graph, shape, d));
  return reshape(segment_sum(terms, 0, broadcast_to(flat, terms.shape()), elements_of(shape)),
                 shape);
}

std::vector<Op> gradient_ops() { return {composite("grad", {{"loss"}, {"a"}}, expand_grad)}; }

}  // namespace meshfuse
