#include "sharding/rules.h"

#include <algorithm>
#include <cmath>

#include "access/ownership.h"
#include "ir/layout.h"
#include "ir/ops/library_nodes.h"
#include "ir/ops/reduce.h"
#include "ir/sizes.h"

namespace meshfuse {
namespace {

// The result's dimensions are the first factors. The others are those that the op runs over.
Factors all_factors(const Node& node, const Graph& graph, size_t operand) {
  Factors factors = node.op->factors(node, graph, operand);
  const int first = static_cast<int>(node.shape.size());
  const OpKind kind = node.op->kind;
  if (kind == OpKind::Matmul) {
    if (operand < 2) factors[contracted_dim(node, graph, operand)] = first;
  } else if (kind == OpKind::Lookup) {
    if (operand == 0) factors[dim_of(node, graph)] = first;
  } else if (sums_segments(node) && operand == 1) {
    for (const int dim : sequence(factors.size()))
      factors[dim] = first + reduced_dims(node, graph)[dim];
  } else if ((works_on_rows(node) || kind == OpKind::OwnPart) && operand == 0) {
    for (const int dim : sequence(factors.size()))
      factors[dim] = factors[dim].value_or(first + dim);
  }
  return factors;
}

bool needs_dims_whole(const Node& node) {
  return node.op->kind == OpKind::Transform || node.op->kind == OpKind::Custom;
}

bool can_be_split(const Node& node, const Graph& graph, int dim) {
  return !needs_dims_whole(node) || runs_through_an_operand(node, graph, dim);
}

// The splits of the leader's dimensions that the op needs whole.
std::vector<Split> evicted_splits(const Node& node, const Graph& graph, const Offer& offer) {
  std::vector<Split> evicted;
  if (!needs_dims_whole(node)) return evicted;
  const Factors factors = node.op->factors(node, graph, offer.leader);
  for (size_t dim = 0; dim < factors.size(); ++dim) {
    for (const Split& split : offer.operands[offer.leader]->splits[dim]) {
      if (factors[dim]) continue;
      evicted.push_back(split.kind == Split::Kind::Balanced ? split : Split{split.axis});
    }
  }
  return evicted;
}

// The operands that must be pending if `leader` is. None if the op is not linear in it.
std::vector<size_t> pending_with(const Node& node, const Graph& graph, size_t leader,
                                 const std::string& pending) {
  const OpKind kind = node.op->kind;
  if (kind == OpKind::Move || kind == OpKind::Reshape) return {leader};
  if (reduces(node) || sums_segments(node)) {
    const bool is_alike = pending != kPendingChoice && find_op(pending).scalar == node.op->scalar;
    return is_alike && leader == 0 ? std::vector{leader} : std::vector<size_t>();
  }
  // Addends are not rounded again in a type that is narrower than their sum's accumulator.
  const bool keeps_precision = size_of(node.type) >= 4 || node.type == DType::BF16;
  if (pending != "sum" || !keeps_precision) return {};

  std::vector<size_t> operands = {leader};
  const Linearity linearity =
      kind == OpKind::Elementwise ? node.op->scalar->linearity : Linearity::None;
  if (linearity == Linearity::InAll || kind == OpKind::Resize) {
    operands.resize(node.operands.size());
    std::ranges::iota(operands, 0);
    if (kind == OpKind::Resize && node.op->resize(node, graph).fill) {
      const Node& fill = graph[node.operands[1]];
      if (fill.op->kind != OpKind::Literal || as_complex(literal_value(fill)) != 0.0) return {};
      operands.pop_back();
    }
  } else {
    const bool in_first = linearity == Linearity::InFirst || kind == OpKind::Cast;
    const bool in_either = linearity == Linearity::InEach || kind == OpKind::Matmul;
    if (leader >= (in_either ? 2 : in_first ? 1 : 0)) return {};
    for (const ValueId operand : node.operands) {
      if (graph[operand].op->kind != OpKind::Literal) continue;
      const double factor = std::abs(as_complex(literal_value(graph[operand])));
      if (!std::isnormal(factor)) return {};
    }
  }
  const DType type = kind == OpKind::Elementwise ? node.common : node.type;
  const auto is_converted = [&](size_t k) { return graph[node.operands[k]].type != type; };
  return std::ranges::any_of(operands, is_converted) ? std::vector<size_t>() : operands;
}

// The leader's order in memory, with the dimensions that it lacks outermost.
std::vector<int> inherited_order(const Node& node, const Graph& graph, const Layout& layout,
                                 size_t leader) {
  if (node.op->kind == OpKind::Matmul || node.op->kind == OpKind::Custom) return {};
  const Factors factors = node.op->factors(node, graph, leader);
  std::vector<int> order = sequence(node.shape.size());
  for (const int dim : allocation_order(layout, factors.size())) {
    const std::optional<int> image = node.op->kind == OpKind::Resize ? dim : factors[dim];
    if (!image) continue;
    std::erase(order, *image);
    order.push_back(*image);
  }
  return std::ranges::is_sorted(order) ? std::vector<int>() : order;
}

std::optional<Placement> place_reshape(const Node& node, const Graph& graph, const Offer& offer) {
  const Layout& given = *offer.operands[0];
  const Shape from = values_of(graph[node.operands[0]].shape);
  const Shape to = values_of(node.shape);
  Placement placement = {replicated(*given.mesh, to.size()),
                         {replicated(*given.mesh, from.size())}};
  Layout& needed = placement.needs[0];
  const std::optional<Splits> carried =
      offer.wanted != nullptr ? std::nullopt : reshaped_splits(given, from, to);
  if (carried) {
    placement.layout.splits = *carried;
    needed.splits = given.splits;
  } else {
    placement.layout.splits = offer.wanted != nullptr
                                  ? offer.wanted->splits
                                  : *reshaped_splits(given, from, to, /*at_any_cost=*/true);
    const std::optional<Splits> back = reshaped_splits(placement.layout, to, from);
    // An empty tensor has no elements to say whose its dimensions are.
    if ((!back && offer.wanted != nullptr) || product(from) == 0 || offer.stays_pending)
      return std::nullopt;
    back ? needed.splits = *back : placement.layout.splits = Splits(to.size());
  }
  if (offer.stays_pending) {
    placement.layout.partial = needed.partial = given.partial;
    placement.layout.pending = needed.pending = given.pending;
  }
  return placement;
}

// Deals mesh axes to factors, each to the first that asks for it.
class Placer {
 public:
  Placer(const Node& node, const Graph& graph, const Offer& offer)
      : node_(node),
        graph_(graph),
        offer_(offer),
        leader_(*offer.operands[offer.leader]),
        mesh_(*leader_.mesh),
        dims_(static_cast<int>(node.shape.size())) {
    for (size_t k = 0; k < node.operands.size(); ++k)
      factors_.push_back(all_factors(node, graph, k));
  }

  Placement run(const std::vector<size_t>& pending) {
    if (offer_.stays_pending) used_.insert_range(leader_.partial);
    // Rows are reduced, and tables looked up, where they lie.
    if (!is_library_call(node_)) take_from(0, dims_);
    if (node_.op->kind == OpKind::Resize) place_resized_dim();
    for (int dim = 0; offer_.wanted != nullptr && dim < dims_; ++dim) {
      // What `keepdim` leaves of a row is on every rank that reduces the row.
      const bool is_kept = works_on_rows(node_) && !sums_segments(node_) &&
                           !contains(factors_[0], std::optional(dim));
      if (!is_kept) take(dim, offer_.wanted->splits[dim]);
    }
    const int first = offer_.wanted != nullptr ? dims_ : 0;
    take_from(offer_.leader, first);
    for (const size_t k : leaders_of(node_, graph_, offer_.operands)) take_from(k, first);
    if (offer_.heir) append(*offer_.heir, evicted_splits(node_, graph_, offer_));

    Placement placement = {result(), {}};
    for (size_t k = 0; k < factors_.size(); ++k) placement.needs.push_back(need(k));
    for (const size_t k : pending) {
      placement.needs[k].partial = leader_.partial;
      placement.needs[k].pending = leader_.pending;
    }
    return placement;
  }

 private:
  void take(int factor, const std::vector<Split>& splits) {
    if (splits_[factor].empty()) append(factor, splits);
  }

  void append(int factor, const std::vector<Split>& splits) {
    // A custom call is told one offset for each dimension.
    const bool needs_blocks = node_.op->kind == OpKind::Custom && !gives_one_run(splits);
    for (const Split& split : splits) {
      if (!used_.insert(split.axis).second) break;
      splits_[factor].push_back(needs_blocks ? Split{split.axis} : split);
    }
  }

  void take_from(size_t operand, int first_factor) {
    const Layout& layout = *offer_.operands[operand];
    if (!layout.mesh || !(*layout.mesh == mesh_)) return;
    for (size_t dim = 0; dim < layout.splits.size(); ++dim) {
      const std::optional<int> factor = factors_[operand][dim];
      if (factor && *factor >= first_factor) take(*factor, layout.splits[dim]);
    }
  }

  void place_resized_dim() {
    resizing_ = node_.op->resize(node_, graph_);
    const int dim = resizing_->dim;
    std::vector<Split> splits =
        offer_.wanted != nullptr ? offer_.wanted->splits[dim] : std::vector<Split>();
    for (const size_t k : leaders_of(node_, graph_, offer_.operands)) {
      const Layout& layout = *offer_.operands[k];
      if (offer_.wanted == nullptr && splits.empty() && !layout.splits.empty() &&
          *layout.mesh == mesh_)
        splits = layout.splits[dim];
    }
    if (splits.empty()) return;
    const auto kept = resized_splits(node_, graph_, offer_, *resizing_);
    const auto keeps_shape = [&](ValueId id) { return graph_[id].shape == node_.shape; };
    for (Split& split : splits) {
      if (offer_.wanted == nullptr && split.kind == Split::Kind::Listed &&
          !std::ranges::all_of(node_.operands, keeps_shape))
        split = {split.axis};
    }
    take(dim, kept.value_or(splits));
    keeps_owners_ = kept == splits_[dim];
  }

  Layout result() {
    Layout layout = replicated(mesh_, dims_);
    layout.order = inherited_order(node_, graph_, leader_, offer_.leader);
    if (offer_.stays_pending) {
      layout.partial = leader_.partial;
      layout.pending = leader_.pending;
    }
    const OpKind kind = node_.op->kind;
    for (const auto& [factor, splits] : splits_) {
      for (const Split& split : splits) {
        if (factor < dims_) {
          layout.splits[factor].push_back(split);
        } else if (ranks_along(layout, split) == 1) {
          continue;
        } else if (is_in_parts(node_)) {
          layout.splits[reduced_dims(node_, graph_)[0]].push_back({split.axis});
        } else if (kind != OpKind::Statistic && kind != OpKind::OwnPart) {
          layout.partial.push_back(split.axis);
          if (kind == OpKind::Reduce) layout.pending = node_.op->name;
          if (kind == OpKind::Lookup) layout.pending = kPendingChoice;
        }
      }
    }
    return layout;
  }

  Layout need(size_t operand) {
    const Layout& present = *offer_.operands[operand];
    Layout needed = replicated(mesh_, factors_[operand].size());
    needed.order =
        present.strides.empty() ? present.order : allocation_order(present, needed.splits.size());
    for (size_t dim = 0; dim < needed.splits.size(); ++dim) {
      if (const std::optional<int> factor = factors_[operand][dim])
        needed.splits[dim] = splits_[*factor];
    }
    if (!resizing_ || needed.splits.empty() || splits_[resizing_->dim].empty() || !present.mesh)
      return needed;
    needed.splits[resizing_->dim] =
        keeps_owners_ ? present.splits[resizing_->dim] : splits_[resizing_->dim];
    if (keeps_owners_) return needed;
    Preimage preimage = {resizing_->dim, resizing_->extent.value(), {}};
    for (const Stretch<Size>& stretch : resizing_->stretches) {
      if (stretch.operand != static_cast<int>(operand) || stretch.length.is(0)) continue;
      preimage.stretches.push_back({0, stretch.start.value(), stretch.length.value(),
                                    stretch.source.value(), stretch.step.value()});
    }
    needed.preimage = std::make_shared<Preimage>(std::move(preimage));
    return needed;
  }

  const Node& node_;
  const Graph& graph_;
  const Offer& offer_;
  const Layout& leader_;
  const Mesh& mesh_;
  int dims_;
  std::vector<Factors> factors_;
  std::map<int, std::vector<Split>> splits_;
  std::set<std::string> used_;
  std::optional<Resizing> resizing_;
  bool keeps_owners_ = false;
};

}  // namespace

std::optional<int> dim_in_operand(const Node& node, const Graph& graph, size_t operand, int dim) {
  const Factors factors = node.op->factors(node, graph, operand);
  const auto found = std::ranges::find(factors, std::optional(dim));
  return found == factors.end() ? std::nullopt : std::optional<int>(found - factors.begin());
}

bool runs_through_an_operand(const Node& node, const Graph& graph, int dim) {
  const auto has_it = [&](int k) { return dim_in_operand(node, graph, k, dim).has_value(); };
  return node.op->factors != nullptr && std::ranges::any_of(sequence(node.operands.size()), has_it);
}

std::optional<Placement> place(const Node& node, const Graph& graph, const Offer& offer) {
  std::vector<size_t> pending;
  if (offer.stays_pending) {
    pending = pending_with(node, graph, offer.leader, offer.operands[offer.leader]->pending);
    const auto has_no_mesh = [&](size_t k) { return !offer.operands[k]->mesh; };
    if (pending.empty() || std::ranges::any_of(pending, has_no_mesh)) return std::nullopt;
  }
  for (int dim = 0; offer.wanted != nullptr && dim < std::ssize(node.shape); ++dim) {
    if (!offer.wanted->splits[dim].empty() && !can_be_split(node, graph, dim)) return std::nullopt;
  }
  if (node.op->kind == OpKind::Reshape) return place_reshape(node, graph, offer);
  if (node.op->kind == OpKind::Attention) return place_attention(node, graph, offer);
  return Placer(node, graph, offer).run(pending);
}

std::vector<int> heirs_of(const Node& node, const Graph& graph, const Offer& offer) {
  const Layout& leader = *offer.operands[offer.leader];
  int64_t ranks = 1;
  for (const Split& split : evicted_splits(node, graph, offer)) ranks *= ranks_along(leader, split);
  if (ranks == 1) return {};
  std::vector<int> dims = filtered(sequence(node.shape.size()),
                                   [&](int dim) { return can_be_split(node, graph, dim); });
  // With a dimension of their own the axes make pencils, whose exchanges stay within those axes.
  std::vector<int> whole;
  for (const int dim : dims) {
    const std::optional<int> own = dim_in_operand(node, graph, offer.leader, dim);
    if ((!own || leader.splits[*own].empty()) && 2 * node.shape[dim].value() >= ranks)
      whole.push_back(dim);
  }
  return whole.empty() ? dims : whole;
}

std::vector<size_t> leaders_of(const Node& node, const Graph& graph,
                               const std::vector<const Layout*>& operands) {
  std::vector<size_t> placed;
  for (size_t k = 0; k < operands.size(); ++k) {
    if (operands[k]->mesh) placed.push_back(k);
  }
  const auto bytes = [&](size_t k) {
    const Node& operand = graph[node.operands[k]];
    return product(values_of(operand.shape)) * size_of(operand.type);
  };
  if (placed.size() > 1 && !works_on_rows(node))
    std::ranges::stable_sort(placed, std::greater(), bytes);
  return placed;
}

void follow_operands(Node& node, const Graph& graph, bool stays_pending) {
  Offer offer;
  for (const ValueId operand : node.operands) offer.operands.push_back(&graph[operand].layout);
  const std::vector<size_t> leaders = leaders_of(node, graph, offer.operands);
  if (leaders.empty()) return;
  offer.leader = leaders[0];
  offer.stays_pending = stays_pending && !partial_axes(*offer.operands[offer.leader]).empty();
  Placement placement = *place(node, graph, offer);
  node.layout = std::move(placement.layout);
  node.needs = std::move(placement.needs);
}

std::vector<Split> splits_along_rows(const Node& node, const Graph& graph) {
  const Layout& layout = graph[node.operands[0]].layout;
  std::vector<Split> splits;
  if (!layout.mesh) return splits;
  for (const int dim : reduced_dims(node, graph)) {
    std::copy_if(layout.splits[dim].begin(), layout.splits[dim].end(), std::back_inserter(splits),
                 [&](const Split& split) { return ranks_along(layout, split) > 1; });
  }
  return splits;
}

}  // namespace meshfuse
