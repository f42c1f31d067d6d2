#include "sharding/peer/direct.h"

#include <algorithm>
#include <utility>

#include "access/row_shape.h"
#include "access/trace.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/reduction.h"
#include "sharding/cost.h"

namespace meshfuse {
namespace {

// What NVLink carries in about the time of a second wait.
constexpr int64_t kMostBytesInOneShot = 2 << 20;
constexpr int64_t kLongRunBytes = 32 << 10;
// In such a row, what is left after a cycle's last whole round costs little.
constexpr int64_t kLongRowBytes = 1024;
// With fewer, a second kernel costs more than parts of sectors do.
constexpr int64_t kFewestForTwoPasses = int64_t{1} << 20;

// How a move's target is dealt among its senders, along the innermost dimension that is.
struct Interleaving {
  int dim;
  // In bytes: what one sender has at a stretch, and the whole dimension.
  int64_t run, row;
  // Whether the target has all of that dimension, and the senders' runs follow at even steps.
  bool is_regular;
};

std::optional<Interleaving> interleaving_of(const Node& target, const Node& source) {
  const LocalShape share = largest_share(target);
  if (product(share) == 0) return std::nullopt;
  const std::vector<int> order = allocation_order(target.layout, share.size());
  int64_t step = size_of(target.type);
  for (auto dim = order.rbegin(); dim != order.rend(); step *= share[*dim++]) {
    int64_t run = largest_share(source)[*dim];
    const std::vector<Split>& splits = source.layout.splits[*dim];
    for (const Split& split : splits) {
      if (split.kind == Split::Kind::Cyclic) run = std::min(run, split.arguments[0].value());
    }
    if (run >= share[*dim]) continue;
    Interleaving dealt = {*dim, run * step, share[*dim] * step, false};
    if (share[*dim] == target.shape[*dim].value() && splits.size() == 1) {
      const int64_t round = dealt.run * ranks_along(source.layout, splits[0]);
      dealt.is_regular =
          dealt.row % round == 0 || (round < dealt.row && dealt.row >= kLongRowBytes);
    }
    return dealt;
  }
  return std::nullopt;
}

// Whether its receivers can load a move's elements from an input, and no more bytes then travel.
bool can_be_pulled(const Node& move, const Graph& graph) {
  const Node* source = &graph[move.operands[0]];
  for (; source->op->kind != OpKind::Input; source = &graph[source->operands[0]]) {
    const OpKind kind = source->op->kind;
    if (kind != OpKind::Move && kind != OpKind::Cast && kind != OpKind::Elementwise) return false;
  }
  return source->layout.strides.empty() && size_of(source->type) <= size_of(move.type);
}

bool stays_on_islands(const Layout& from, const Layout& to, const Islands& islands) {
  const Mesh& mesh = *from.mesh;
  const std::vector<int> origin(mesh.axes().size());
  const bool is_one_mesh = mesh == *to.mesh;
  std::vector<int> axes = is_one_mesh ? changed_axes(from, to) : sequence(origin.size());
  if (resolves(from, to)) axes.append_range(partial_axes(from));
  for (const Mesh* each : {&mesh, &*to.mesh}) {
    for (const std::vector<int>& place : places_along(*each, sequence(each->axes().size()))) {
      std::vector<int> first = is_one_mesh ? place : origin;
      for (const int axis : axes) first[axis] = 0;
      if (islands.first_ranks[each->rank_at(place)] != islands.first_ranks[mesh.rank_at(first)])
        return false;
    }
  }
  return true;
}

}  // namespace

bool is_direct(const Layout& from, const Node& to, const Machine& machine) {
  if (!machine.islands) return false;
  const Islands& islands = *machine.islands;
  const bool reduces = resolves(from, to.layout);
  const Shape shape = values_of(to.shape);
  if (wire_bytes(from, to) == 0) return false;
  const double received = elements_received(from, to.layout, shape) * size_of(to.type);
  if (received > static_cast<double>(reduces ? islands.most_reduced : islands.most_moved) ||
      (reduces && addends_of(from) > kMostTerms))
    return false;
  // Only messages can go in chunks.
  return !machine.scratch_limit && stays_on_islands(from, to.layout, islands);
}

bool is_direct(ValueId id, const Graph& graph, const Machine& machine) {
  const Node& node = graph[id];
  return node.op->kind == OpKind::Reshard &&
         is_direct(graph[node.operands[0]].layout, node, machine);
}

bool shares_sectors(ValueId reshard, const Graph& graph) {
  const Node& target = graph[reshard];
  const std::optional<Interleaving> dealt = interleaving_of(target, graph[target.operands[0]]);
  // Receivers that loaded would each read part of a sector, which costs a fifth as much.
  const std::optional<Interleaving> taken = interleaving_of(graph[target.operands[0]], target);
  if (!dealt || (taken && 5 * taken->run < dealt->run)) return false;
  const auto bytes_in = [&](const std::vector<Size>& cells) {
    return cells.empty() ? 0 : cells[dealt->dim].value() * size_of(target.type);
  };
  const int64_t edges =
      dealt->run | dealt->row | bytes_in(target.layout.halo) | bytes_in(target.layout.padding);
  return dealt->run < (edges % kSectorBytes != 0 ? kLongRunBytes : kCacheLineBytes);
}

Graph lengthen_runs(const Graph& graph, const Machine& machine) {
  Graph result;
  rewrite(graph, result, [&](Node node) {
    if (node.op->kind != OpKind::Reshard) return result.append(std::move(node));
    const Node& source = result[node.operands[0]];
    const LocalShape share = largest_share(node);
    const std::optional<Interleaving> dealt = interleaving_of(node, source);
    if (!dealt || dealt->run >= (size_of(node.type) == 1 ? 2 : 1) * kSectorBytes ||
        (dealt->is_regular && can_be_pulled(node, result)) || node.layout.preimage ||
        product(share) < std::max(kFewestForTwoPasses, dealt->row * kCacheLineBytes) ||
        !partial_axes(source.layout).empty() || !is_direct(source.layout, node, machine))
      return result.append(std::move(node));
    Node arrived = node.bare();
    arrived.layout = ownership_of(node.layout);
    arrived.layout.order = allocation_order(node.layout, share.size());
    std::erase(arrived.layout.order, dealt->dim);
    arrived.layout.order.insert(arrived.layout.order.begin(), dealt->dim);
    arrived.cut = arrived.is_pinned = true;
    arrived.reason = "each sender has only part of a sector in the order that is wanted";
    return result.append(as_copy_of(std::move(node), result.append(std::move(arrived))));
  });
  return result;
}

Graph split_all_reduces(const Graph& graph, const Machine& machine) {
  Graph result;
  rewrite(graph, result, [&](Node node) {
    if (node.op->kind != OpKind::Reshard) return result.append(std::move(node));
    const Layout& source = result[node.operands[0]].layout;
    const LocalShape share = largest_share(node);
    const int addends = addends_of(source);
    if (!resolves(source, node.layout) || reduction_name(source, node.layout) != "all_reduce" ||
        addends <= 2 || product(share) * size_of(node.type) * addends <= kMostBytesInOneShot ||
        !is_direct(source, node, machine))
      return result.append(std::move(node));
    // Whole rows suit the ops that follow, unless they divide too unevenly.
    const std::vector<int> order = allocation_order(node.layout, share.size());
    const auto suits = std::ranges::find_if(
        order, [&](int dim) { return 8 * round_up(share[dim], addends) <= 9 * share[dim]; });
    Node scattered = node.bare();
    scattered.layout = ownership_of(node.layout);
    scattered.layout.order = node.layout.order;
    scattered.reason = "each rank sums a slice of a large all-reduce";
    for (const int axis : partial_axes(source)) {
      scattered.layout
          .splits[suits != order.end() ? *suits : std::ranges::max_element(share) - share.begin()]
          .push_back({source.mesh->axes()[axis].name});
    }
    node.operands = {result.append(std::move(scattered))};
    return result.append(std::move(node));
  });
  return result;
}

}  // namespace meshfuse
