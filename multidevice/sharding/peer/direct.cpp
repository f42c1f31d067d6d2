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

bool stays_on_islands(const Layout& from, const Layout& to, const Islands& islands) {
  const Mesh& mesh = *from.mesh;
  const std::vector<int> origin(mesh.axes().size());
  const bool is_one_mesh = mesh == *to.mesh;
  std::vector<int> axes = is_one_mesh ? changed_axes(from, to) : sequence(origin.size());
  for (const int axis : resolves(from, to) ? partial_axes(from) : std::vector<int>())
    axes.push_back(axis);
  bool stays = true;
  for (const Mesh* each : {&mesh, &*to.mesh}) {
    const size_t count = each->axes().size();
    for_each_place(*each, sequence(count), std::vector<int>(count),
                   [&](const std::vector<int>& place) {
                     std::vector<int> first = is_one_mesh ? place : origin;
                     for (const int axis : axes) first[axis] = 0;
                     stays = stays && islands.first_ranks[each->rank_at(place)] ==
                                          islands.first_ranks[mesh.rank_at(first)];
                   });
  }
  return stays;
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
  const Node& source = graph[target.operands[0]];
  const std::optional<int> dim = innermost_dim(target);
  if (!dim) return false;
  const int64_t size = size_of(target.type);
  const int64_t row = largest_share(target)[*dim] * size;
  int64_t run = largest_share(source)[*dim] * size;
  for (const Split& split : source.layout.splits[*dim]) {
    if (split.kind == Split::Kind::Cyclic)
      run = std::min(run / size, split.arguments[0].value()) * size;
  }
  const auto bytes_in = [&](const std::vector<Size>& cells) {
    return cells.empty() ? 0 : cells[*dim].value() * size;
  };
  const int64_t edges = run | row | bytes_in(target.layout.halo) | bytes_in(target.layout.padding);
  return run < std::min(row, kLongRunBytes) && edges % kSectorBytes != 0;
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
