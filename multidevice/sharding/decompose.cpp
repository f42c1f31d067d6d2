#include "access/ownership.h"
#include "ir/builder.h"
#include "ir/ops/reduce.h"
#include "ir/ops/rows.h"
#include "ir/sizes.h"
#include "reshard/intersection.h"
#include "schedule/manual.h"
#include "schedule/reduction/parts.h"
#include "schedule/segments.h"
#include "sharding/passes.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

constexpr int64_t kLongestShortRun = 1024;
constexpr int64_t kFewestForTwoSteps = int64_t{1} << 23;
constexpr int64_t kFewestToRevisit = int64_t{1} << 22;

// Reductions with the same key could share a kernel, so they are cut alike.
using Key = std::pair<LocalShape, std::vector<int>>;

Key key_of(const Node& node, const Graph& graph) {
  return {largest_share(graph[node.operands[0]]), reduced_dims(node, graph)};
}

// What is read for each element of the operand, judged from the ops nearest to it.
RowUse use_alone(const Node& reduction, const Graph& graph) {
  constexpr int kMostVisited = 64;
  std::set<ValueId> open = {reduction.operands[0]};
  int bytes = 0;
  int narrowest = kVectorBytes;
  for (int visited = 0; !open.empty(); ++visited) {
    const Node& node = graph[open.extract(std::prev(open.end())).value()];
    if (node.op->kind == OpKind::Input || reduces(node) || node.op->kind == OpKind::Lookup ||
        is_library_call(node) || node.cut || visited >= kMostVisited) {
      bytes += size_of(node.type);
      narrowest = std::min(narrowest, size_of(node.type));
      continue;
    }
    // What is broadcast costs little, and each element of a cat comes from one operand.
    for (const ValueId operand : node.operands) {
      if (node.op->kind == OpKind::Resize
              ? operand == node.operands[0]
              : product(values_of(graph[operand].shape)) == product(values_of(node.shape)))
        open.insert(operand);
    }
  }
  return {row_shape(reduction, graph), std::max(bytes, 1), narrowest};
}

std::map<Key, RowUse> survey(const Graph& graph) {
  std::map<Key, RowUse> uses;
  for (const Node& node : graph.nodes) {
    if (!works_on_rows(node) || sums_segments(node)) continue;
    const RowUse own = use_alone(node, graph);
    RowUse& use = uses.try_emplace(key_of(node, graph), own).first->second;
    use.element_bytes = std::max(use.element_bytes, own.element_bytes);
    use.narrowest_bytes = std::min(use.narrowest_bytes, own.narrowest_bytes);
    use.is_read_twice = use.is_read_twice || node.op->kind == OpKind::Statistic;
    use.is_normalized =
        use.is_normalized || node.op->name == "var" || node.op->name.ends_with("softmax");
  }
  for (auto& [key, use] : uses) {
    std::vector<int> others = sequence(key.first.size());
    for (const int dim : key.second) std::erase(others, dim);
    use.crosses_rows =
        !use.shape.runs_along_rows() && use.shape.length > 1 && uses.contains({key.first, others});
  }
  return uses;
}

// Where short runs of a row lie between those of other rows, the dimensions further out. Reducing
// those first reads long runs.
std::vector<int> dims_to_reduce_first(const Node& node, const RowUse& use, const Graph& graph) {
  const Node& operand = graph[node.operands[0]];
  const LocalShape share = largest_share(operand);
  const std::vector<int> order = allocation_order(operand.layout, share.size());
  std::vector<int> dims = reduced_dims(node, graph);
  int64_t run = 1;
  for (const auto& dim : std::views::reverse(order)) {
    if (std::erase(dims, dim) == 0 && share[dim] > 1) break;
    run *= share[dim];
  }
  const int64_t bytes = use.element_bytes;
  // As shares of one pass: what short runs waste, and what the totals between the steps take.
  const double wasted = 0.015 + 2.0 / static_cast<double>(run * bytes);
  const double added = 2.0 * size_of(node.type) * static_cast<double>(run) /
                       static_cast<double>(use.shape.length * bytes);
  const bool gains = run > 1 && run < use.shape.length && run * bytes <= kLongestShortRun &&
                     product(share) >= kFewestForTwoSteps && added < std::min(wasted, 0.1);
  return gains ? dims : std::vector<int>();
}

class Decomposer {
 public:
  Decomposer(const Graph& graph, const GpuProperties& gpu)
      : uses_(survey(graph)),
        gpu_(gpu),
        has_hand_schedules_(std::ranges::any_of(graph.nodes, schedules_kernel, &Node::schedule)) {}

  Graph& result() const { return *result_; }

  ValueId add(Node node) {
    if (node.op->kind == OpKind::Cast) narrow_product(node);
    if (!works_on_rows(node)) return result_->append(std::move(node));
    if (const std::optional<ValueId> total = in_two_steps(node))
      return result_->append(as_copy_of(std::move(node), *total));
    const ValueId first = result_->size();
    std::vector<Value> operands;
    for (const ValueId operand : node.operands) operands.emplace_back(result_, operand);
    const std::optional<Value> value =
        sums_segments(node) ? segments_in_parts(node, operands) : written_out(node, operands);
    if (!value) return result_->append(std::move(node));
    for (ValueId id = first; id < result_->size(); ++id) {
      Node& made = result_->nodes[id];
      made.source = node.source;
      made.origin = node.origin;
      follow_operands(made, *result_, node.op->kind != OpKind::Statistic);
      if (sums_segments(made) && node.layout.mesh) {
        const int dim = reduced_dims(made, *result_)[0];
        made.layout.splits[dim + 1] = node.layout.splits[dim];
      }
    }
    return result_->append(as_copy_of(std::move(node), value->id()));
  }

 private:
  // A product that was widened for its addends' sake, but has none, is rounded by the library.
  void narrow_product(Node& cast) const {
    const Node& product = result()[cast.operands[0]];
    if (product.op->kind != OpKind::Matmul || product.type == result()[product.operands[0]].type ||
        (cast.layout.mesh && !same_shares(product.layout, cast.layout, values_of(cast.shape))))
      return;
    cast.op = product.op;
    cast.operands = product.operands;
    cast.needs = product.needs;
  }

  std::optional<ValueId> in_two_steps(const Node& node) {
    if (node.op->kind != OpKind::Reduce) return std::nullopt;
    const RowUse use = use_of(node);
    if (use.is_read_twice || ranks_along_rows(node) > 1 || blocks_along_rows(node, result()))
      return std::nullopt;
    const std::vector<int> outer = dims_to_reduce_first(node, use, result());
    if (outer.empty()) return std::nullopt;
    ValueId total = node.operands[0];
    for (const std::vector<std::vector<Size>>& integers :
         {{to_sizes(outer), {true}}, node.integers}) {
      Node step = node.bare();
      step.operands = {total};
      step.integers = integers;
      step.op->infer(step, result());
      follow_operands(step, result(), /*stays_pending=*/true);
      total = add(std::move(step));
    }
    return total;
  }

  RowUse use_of(const Node& node) const {
    const auto known = uses_.find(key_of(node, result()));
    return known != uses_.end() ? known->second : use_alone(node, result());
  }

  // None for a reduction that stays as it is.
  std::optional<Value> written_out(const Node& node, const std::vector<Value>& operands) const {
    const int64_t ranks = ranks_along_rows(node);
    const std::optional<int64_t> parts = parts_on_each_rank(node, ranks > 1);
    const bool may_revisit = ranks == 1 && !has_hand_schedules_ &&
                             product(largest_share(result()[node.operands[0]])) >= kFewestToRevisit;
    const Rows rows(result_, node,
                    parts ? std::optional(Size::at_run_time(*parts * ranks)) : std::nullopt,
                    may_revisit);
    if (!reduces(node)) return node.op->decompose(node, operands, rows);
    // Sums of 64 bits are slow, and narrow integers seldom need them.
    const int bits = significant_bits(node.operands[0], result());
    if (node.op->name == "sum" && node.type == DType::I64 && bits < 32 && ranks == 1 &&
        !blocks_along_rows(node, result()) && rows.count().value() <= int64_t{1} << (32 - bits))
      return as_type(rows.finish("sum", rows.part("sum", as_type(operands[0], DType::I32))),
                     node.type);
    if (!parts) return std::nullopt;
    return rows.finish(node.op->name, rows.part(node.op->name, operands[0]));
  }

  Value segments_in_parts(const Node& node, const std::vector<Value>& operands) const {
    const int dim = reduced_dims(node, result())[0];
    const Size& slots = node.integers[1][0];
    const int64_t parts =
        parts_of_ids(row_shape(node, result()).length, slots.value()) * ranks_along_rows(node);
    const Value sums =
        add_node(result_, in_parts(*node.op),
                 {{operands[0], operands[1]}, {{dim}, {slots}, {Size::at_run_time(parts)}}});
    return add_node(result_, find_op("sum"), {{sums}, {{dim}, {false}}});
  }

  int64_t ranks_along_rows(const Node& node) const {
    const Layout& layout = result()[node.operands[0]].layout;
    return product_of(splits_along_rows(node, result()),
                      [&](const Split& split) { return ranks_along(layout, split); });
  }

  std::optional<int64_t> parts_on_each_rank(const Node& node, bool sharded) const {
    const RowUse use = use_of(node);
    if (use.shape.rows == 0 || use.shape.length == 0) return std::nullopt;
    const std::optional<int64_t> by_hand = blocks_along_rows(node, result());
    const std::optional<int64_t> parts = !by_hand       ? parts_of_row(use, gpu_)
                                         : *by_hand > 1 ? by_hand
                                                        : std::nullopt;
    // A rank's share is a part, so that it is read once however many reductions follow each other.
    return sharded && use.is_read_twice ? parts.value_or(1) : parts;
  }

  std::shared_ptr<Graph> result_ = std::make_shared<Graph>();
  std::map<Key, RowUse> uses_;
  const GpuProperties& gpu_;
  bool has_hand_schedules_;
};

}  // namespace

Graph decompose_reductions(const Graph& graph, const GpuProperties& gpu) {
  Decomposer decomposer(graph, gpu);
  rewrite(graph, decomposer.result(), [&](Node node) { return decomposer.add(std::move(node)); });
  return std::move(decomposer.result());
}

}  // namespace meshfuse
