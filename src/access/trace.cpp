#include "access/trace.h"

#include <algorithm>

#include "access/row_shape.h"
#include "base/gpu.h"
#include "ir/ops/reduce.h"
#include "ir/sizes.h"

namespace meshfuse {
namespace {

bool includes(const Conditions& all, const Conditions& some) {
  return std::ranges::all_of(some, [&](Expr condition) { return contains(all, condition); });
}

// Sizes count as at least one, so that a value that no point needs still has an index.
Int at_least_one(Int extent) { return extent.value > 0 ? extent : 1; }

Expr ravel(const Index& index, const Extents& extents, ExprPool& pool) {
  Expr position = pool.constant(0);
  for (size_t d = 0; d < index.size(); ++d)
    position = position * extents[d] + (extents[d].value == 1 ? pool.constant(0) : index[d]);
  return position;
}

// Dimensions that a reshape leaves alone keep their indices, whatever can be proved about them.
Index reshaped(const Index& index, const Extents& from, const Extents& to, ExprPool& pool) {
  Index result(to.size(), pool.constant(0));
  size_t from_end = from.size();
  for (size_t to_end = to.size(); to_end > 0;) {
    size_t to_begin = to_end - 1;
    size_t from_begin = from_end;
    int64_t wanted = at_least_one(to[to_begin]).value;
    for (int64_t taken = 1; taken != wanted && (taken < wanted ? from_begin : to_begin) > 0;) {
      taken < wanted ? taken *= at_least_one(from[--from_begin]).value
                     : wanted *= at_least_one(to[--to_begin]).value;
    }
    Expr position = ravel({index.begin() + from_begin, index.begin() + from_end},
                          {from.begin() + from_begin, from.begin() + from_end}, pool);
    for (size_t d = to_end - 1; d > to_begin; --d) {
      result[d] = position % at_least_one(to[d]);
      position = position / at_least_one(to[d]);
    }
    result[to_begin] = position;
    from_end = from_begin;
    to_end = to_begin;
  }
  return result;
}

}  // namespace

int Trace::need(ValueId value, const Index& index, const Conditions& conditions) {
  std::vector<Use>& uses = uses_[value];
  for (size_t i = 0; i < uses.size(); ++i) {
    if (uses[i].index != index) continue;
    if (includes(uses[i].conditions, conditions)) uses[i].conditions = conditions;
    if (includes(conditions, uses[i].conditions)) return static_cast<int>(i);
  }
  uses.push_back({index, conditions});
  return static_cast<int>(uses.size()) - 1;
}

int Trace::need_along(ValueId value, const std::vector<int>& axes, const Index& variables,
                      std::optional<ValueId> shaped_like) {
  const Index index = index_of(axes, variables);
  if (!index.empty()) outer_axes_.insert(outer_axes_.end(), index.begin(), index.end() - 1);
  if (!shaped_like) return need(value, index);
  const Point plain = {frame_.extents(*shaped_like), index};
  plain_points_.emplace_back(plain, plain);
  return need(value, reshape(plain, frame_.extents(value)));
}

// Going back to the plain shape gives the plain index, even by sizes known only at run time.
Index Trace::reshape(const Point& point, const Extents& to) {
  // Values with the same shares may differ in which of their sizes are arguments.
  const auto found = std::ranges::find_if(plain_points_, [&](const auto& entry) {
    return entry.first.index == point.index &&
           std::ranges::equal(entry.first.extents, point.extents, {}, &Int::value, &Int::value);
  });
  if (found == plain_points_.end()) return reshaped(point.index, point.extents, to, pool_);
  const Point plain = found->second;
  Index index = reshaped(plain.index, plain.extents, to, pool_);
  plain_points_.emplace_back(Point{to, index}, plain);
  return index;
}

void Trace::complete(const std::function<bool(ValueId, const std::vector<Use>&)>& is_leaf) {
  // Operands come earlier in the map, so this walk meets what it adds.
  for (auto entry = uses_.end(); entry != uses_.begin();) {
    auto& [value, uses] = *--entry;
    if (is_leaf(value, uses)) continue;
    for (const int position : sequence(uses.size())) expand(value, position, uses[position]);
  }
}

Use::Source Trace::source(ValueId operand, const Index& index, const Conditions& conditions) {
  return {operand, need(operand, index, conditions)};
}

Index Trace::along_factors(ValueId value, size_t operand, const Index& index) const {
  const Graph& graph = frame_.graph();
  const Node& node = graph[value];
  const Index own =
      graph[node.operands[operand]].layout.mesh ? index : frame_.global_index(value, index);
  return mapped(node.op->factors(node, graph, operand),
                [&](std::optional<int> dim) { return dim ? own[*dim] : pool_.constant(0); });
}

void Trace::expand(ValueId value, int position, Use& use) {
  const Node& node = frame_.graph()[value];
  switch (node.op->kind) {
    case OpKind::Resize: return expand_resize(value, use);
    case OpKind::Lookup: return expand_lookup(value, position, use);
    case OpKind::Reduce:
    case OpKind::ReduceParts: return expand_reduction(value, use);
    case OpKind::SegmentParts: return expand_segments(value, position, use);
    case OpKind::Update: return expand_update(value, position, use);
    // A kernel meets one only where it has no terms, so that it is its bias or zero.
    case OpKind::Matmul:
      if (node.operands.size() > 2 && frame_.is_first_addend(value))
        use.sources = {
            source(node.operands[2], along_factors(value, 2, use.index), use.conditions)};
      return;
    case OpKind::Attention:
    case OpKind::Transform:
    case OpKind::Custom: return;
    case OpKind::OwnPart: {
      const ValueId parts = node.operands[0];
      Index index = along_factors(value, 0, use.index);
      if (part_) index[reduced_dims(frame_.graph()[parts], frame_.graph())[0]] = part_;
      use.sources = {source(parts, index, use.conditions)};
      return;
    }
    case OpKind::Reshape: {
      const ValueId operand = node.operands[0];
      use.sources = {source(operand,
                            reshape({frame_.extents(value), use.index}, frame_.extents(operand)),
                            use.conditions)};
      return;
    }
    case OpKind::Iota: use.number = use.index[checked_dim(node.integers[1][0], node.shape)]; break;
    case OpKind::Random: use.number = ravel(use.index, frame_.extents(value), pool_); break;
    default: break;
  }
  for (size_t k = 0; k < node.operands.size(); ++k) {
    use.sources.push_back(
        source(node.operands[k], along_factors(value, k, use.index), use.conditions));
  }
}

void Trace::expand_resize(ValueId value, Use& use) {
  const Node& node = frame_.graph()[value];
  const Resizing resizing = node.op->resize(node, frame_.graph());
  const std::vector<Stretch<Int>> stretches = frame_.stretches(value, resizing);
  const Expr at = use.index[resizing.dim];
  const Int extent = frame_.extents(value)[resizing.dim];
  const auto take = [&](int operand, Expr position, const Conditions& conditions) {
    Index index = along_factors(value, operand, use.index);
    index[resizing.dim] = position;
    use.sources.push_back(source(node.operands[operand], index, conditions));
  };

  // A rotation is one index with a remainder, unless that would break up vectors.
  if (stretches.size() == 2 && stretches[0].operand == stretches[1].operand) {
    const int64_t turn = std::gcd(stretches[0].length.value, extent.value) * size_of(node.type);
    // A short row has few to break up, but a tile that turns it is loaded many rows at a time.
    const bool is_short =
        extent.value * size_of(node.type) < 2 * kCacheLineBytes && !contains(outer_axes_, at);
    if (resizing.dim + 1 < std::ssize(node.shape) || turn % kVectorBytes == 0 || is_short) {
      const Atom* turned = at.as_atom();
      const bool again = turned != nullptr && turned->kind == AtomKind::Remainder &&
                         turned->right.is(extent.value);
      return take(stretches[0].operand,
                  ((again ? turned->left : at) + stretches[0].source) % extent, use.conditions);
    }
  }
  for (const Stretch<Int>& stretch : stretches) {
    Conditions when;
    Conditions all = use.conditions;
    const Int end = stretch.start + stretch.length;
    const auto holds = [&](Expr bound) {
      const Conditions before = all;
      if (!require(all, bound)) return false;
      if (all != before) when.push_back(non_negative(bound));
      return true;
    };
    if (stretch.start.value > 0 && !holds(at - stretch.start)) continue;
    if (end.value < extent.value && !holds(pool_.constant(end - 1) - at)) continue;
    const bool whole =
        !frame_.graph()[node.operands[stretch.operand]].layout.mesh && node.layout.mesh;
    const Stretch<Size>& global = resizing.stretches[whole ? stretch.operand : 0];
    take(stretch.operand,
         whole ? (frame_.global_index(value, use.index)[resizing.dim] - to_int(global.start)) *
                         stretch.step +
                     to_int(global.source)
               : (at - stretch.start) * stretch.step + stretch.source,
         all);
    use.sources.back().when = when;
    if (when.empty()) return;
  }
  if (resizing.fill) use.sources.push_back(source(node.operands[*resizing.fill], {}, {}));
}

void Trace::expand_reduction(ValueId value, Use& use) {
  const Node& node = frame_.graph()[value];
  const ValueId operand = node.operands[0];
  if (frame_.elements(operand) == 0) return;
  const Extents& extents = frame_.extents(operand);
  const std::vector<int> dims = reduced_dims(node, frame_.graph());
  Index index = along_factors(value, 0, use.index);

  if (const auto at = reduced_at_.find(value); at != reduced_at_.end()) {
    const auto runs_along_row = [&](Expr expr) {
      return std::ranges::any_of(dims, [&](int dim) {
        return !at->second[dim].is_constant() && expr.depends_on(at->second[dim]);
      });
    };
    // Other rows than the axes' own exist only under the use's conditions.
    Index term = at->second;
    Conditions conditions;
    use.over_axes = true;
    for (const int dim : sequence(index.size())) {
      const bool is_own = (extents[dim].value == 1 || index[dim] == term[dim]) &&
                          term[dim].range().high < extents[dim].value;
      if (is_own || std::ranges::binary_search(dims, dim)) continue;
      term[dim] = index[dim];
      conditions = use.conditions;
      use.over_axes = use.over_axes && !runs_along_row(index[dim]);
    }
    use.over_axes = use.over_axes && std::ranges::none_of(conditions, runs_along_row);
    if (use.over_axes) {
      use.sources = {source(operand, term, conditions)};
      return;
    }
  }
  MF_ASSERT(node.op->kind == OpKind::Reduce);
  std::vector<int64_t> counts;
  // A trace of whole tensors meets no more terms than any rank will, but they may be anywhere.
  const LocalShape most = largest_share(frame_.graph()[operand]);
  for (const int dim : dims) counts.push_back(std::min(extents[dim].value, most[dim]));
  MF_ASSERT(product(counts) <= kMostTerms);
  std::vector<int64_t> term(dims.size());
  do {
    for (size_t k = 0; k < dims.size(); ++k) {
      const int64_t extent = extents[dims[k]].value;
      index[dims[k]] =
          counts[k] < extent ? pool_.variable("term", {0, extent - 1}) : pool_.constant(term[k]);
    }
    use.sources.push_back(source(operand, index, use.conditions));
  } while (advance(term, counts));
}

Index Trace::index_of(const std::vector<int>& axes, const Index& variables) const {
  return mapped(axes, [&](int axis) { return axis < 0 ? pool_.constant(0) : variables[axis]; });
}

// Makes the op's ids its first source, and its number the id.
void Trace::take_id(ValueId value, int position, Use& use, const Index& at_ids, Int extent) {
  use.sources = {source(frame_.graph()[value].operands[1], at_ids, use.conditions)};
  // A factor for each dimension keeps them from cancelling: the id depends on all that they do.
  Expr key = pool_.constant(0);
  for (const Expr& entry : at_ids) key = key + entry * pool_.variable("apart", {1, 1});
  // An id out of range is looked up as -1.
  use.number = pool_.atom(AtomKind::Lookup, key, pool_.constant(std::ssize(lookups_)),
                          {-1, extent.value - 1});
  use.extent = extent;
  lookups_.push_back({value, position});
}

// With no index for its terms it has none, which is how its slots are cleared. Otherwise the use's
// slot stands for an owner, who takes the terms whose ids leave that remainder.
void Trace::expand_segments(ValueId value, int position, Use& use) {
  const auto at = reduced_at_.find(value);
  if (at == reduced_at_.end()) return;
  const Graph& graph = frame_.graph();
  const Node& node = graph[value];
  const std::vector<int> dims = reduced_dims(node, graph);
  const Index whole = graph[node.operands[1]].layout.mesh
                          ? at->second
                          : frame_.global_index(node.operands[0], at->second);
  take_id(value, position, use, {whole.begin() + dims.front(), whole.begin() + dims.back() + 1},
          to_int(node.shape[dims[0] + 1]));
  Conditions owns;
  const std::optional<Expr> slot = frame_.local_index(value, dims[0] + 1, use.number, owns);
  if (!slot) return;
  use.slots = use.index;
  use.slots[dims[0] + 1] = *slot;
  const Expr owner = use.index[dims[0] + 1];
  const Expr apart = *slot % (owner.range().high + 1) - owner;
  if (!require(owns, use.number) || !require(owns, apart) || !require(owns, apart * -1)) return;
  use.sources.push_back(source(node.operands[0], at->second, owns));
  use.sources.back().when = owns;
}

// The kernel runs through the new elements. A key past the last position stands for none.
void Trace::expand_update(ValueId value, int position, Use& use) {
  const Graph& graph = frame_.graph();
  const Node& node = graph[value];
  const Index& at = reduced_at_.at(value);
  const auto [first, count] = updated_dims(node);
  Int positions = 1;
  for (int dim = first; dim < first + count; ++dim) positions = positions * to_int(node.shape[dim]);
  take_id(value, position, use,
          {at.begin() + first, at.begin() + first + std::ssize(graph[node.operands[1]].shape)},
          positions + 1);
  Conditions holds;
  require(holds, use.number);
  require(holds, use.number * -1 + (positions - 1));
  use.slots = use.index;
  Expr rest = use.number;
  for (int dim = first + count; dim-- > first;) {
    const Int extent = to_int(node.shape[dim]);
    use.slots[dim] =
        frame_.local_index(value, dim, dim == first ? rest : rest % extent, holds).value();
    rest = rest / extent;
  }
  use.sources.push_back(source(node.operands[2], at, {}));
  use.sources.back().when = holds;
}

void Trace::expand_lookup(ValueId value, int position, Use& use) {
  const Node& node = frame_.graph()[value];
  const int dim = dim_of(node, frame_.graph());
  const ValueId table = node.operands[0];
  take_id(value, position, use, along_factors(value, 1, use.index),
          to_int(frame_.graph()[table].shape[dim]));
  Conditions conditions = use.conditions;
  Conditions held;
  const std::optional<Expr> local = frame_.local_index(table, dim, use.number, held);
  bool is_possible =
      local && frame_.extents(table)[dim].value > 0 && require(conditions, use.number);
  for (const Expr& condition : held) is_possible = is_possible && require(conditions, condition);
  if (!is_possible) return;
  Index index = along_factors(value, 0, use.index);
  index[dim] = *local;
  use.sources.push_back(source(table, index, conditions));
  use.sources.back().when = held;
}

Index variables_over(const std::vector<Span>& box, ExprPool& pool) {
  Index variables;
  for (const Span& span : box) {
    variables.push_back(pool.variable(formatted("n{}", variables.size()),
                                      {span.start, std::max(span.start, span.end() - 1)}));
  }
  return variables;
}

std::vector<Span> box_of(const Extents& extents) {
  return mapped(extents, [&](const Int& extent) { return interval(0, extent.value); });
}

std::vector<std::optional<int>> plain_axes(const Index& index, const Index& variables) {
  return mapped(index, [&](Expr entry) {
    return contains(variables, entry) ? std::optional(position_of(variables, entry)) : std::nullopt;
  });
}

}  // namespace meshfuse
