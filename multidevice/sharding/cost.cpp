#include "sharding/cost.h"

#include <algorithm>

#include "access/ownership.h"
#include "ir/layout.h"
#include "ir/ops/reduce.h"
#include "ir/sizes.h"
#include "reshard/reduction.h"

namespace meshfuse {
namespace {

struct Link {
  double latency, bytes_per_microsecond;
};

// NVLink, and one 400 Gb/s adapter for each GPU.
constexpr Link kWithinHost = {10, 300e3};
constexpr Link kBetweenHosts = {20, 40e3};
constexpr double kMemoryBytesPerMicrosecond = 3e6;
constexpr double kMultiplyAddsPerMicrosecond = 300e6;
// An op that fuses with its neighbours costs a small part of a pass through memory.
constexpr double kShareOfPass = 0.1;

double mean_share(const Layout& layout, const std::vector<Size>& shape) {
  auto elements = static_cast<double>(product(values_of(shape)));
  for (const std::vector<Split>& splits : layout.splits) {
    for (const Split& split : splits) elements /= ranks_along(layout, split);
  }
  return elements;
}

Link link_along(const Mesh& mesh, const std::vector<int>& axes, const Machine& machine) {
  std::vector<int> corner(mesh.axes().size());
  const int first = mesh.rank_at(corner);
  for (const int axis : axes) corner[axis] = mesh.axis_size(axis) - 1;
  return machine.host_of(first) == machine.host_of(mesh.rank_at(corner)) ? kWithinHost
                                                                         : kBetweenHosts;
}

Link link_between(const Layout& from, const Layout& to, const Machine& machine) {
  if (*from.mesh == *to.mesh) return link_along(*from.mesh, changed_axes(from, to), machine);
  std::set<int> hosts;
  for (const Layout* layout : {&from, &to}) {
    for (const int rank : sample_ranks(*layout->mesh)) hosts.insert(machine.host_of(rank));
  }
  return hosts.size() == 1 ? kWithinHost : kBetweenHosts;
}

double time_over(const Link& link, double bytes) {
  return bytes == 0 ? 0 : link.latency + bytes / link.bytes_per_microsecond;
}

}  // namespace

std::vector<int> changed_axes(const Layout& from, const Layout& to) {
  std::vector<int> axes;
  for (size_t dim = 0; dim < from.splits.size(); ++dim) {
    const std::vector<Split>& splits = from.splits[dim];
    const bool is_resized = fills_halo(to)
                                ? to.preimage->surrounds[dim].width > 0
                                : to.preimage && to.preimage->dim == static_cast<int>(dim);
    const auto first =
        is_resized ? splits.begin() : std::ranges::mismatch(splits, to.splits[dim]).in1;
    axes.append_range(axes_of(from, {first, splits.end()}));
  }
  return axes;
}

std::set<int> sample_ranks(const Mesh& mesh) {
  std::vector<int> sizes;
  for (const int axis : sequence(mesh.axes().size())) sizes.push_back(mesh.axis_size(axis));
  std::set<int> ranks;
  for (const int position :
       {0, 1, mesh.size() / 3, mesh.size() / 2, mesh.size() - 2, mesh.size() - 1})
    ranks.insert(mesh.rank_at(unravel(std::clamp(position, 0, mesh.size() - 1), sizes)));
  return ranks;
}

double elements_received(const Layout& from, const Layout& to, const Shape& shape) {
  if (resolves(from, to))
    return static_cast<double>(elements_moved_to_reduce(from, to, shape)) / from.mesh->size();
  const int64_t most = most_of(sample_ranks(*to.mesh),
                               [&](int rank) { return elements_lacking(from, to, shape, rank); });
  return static_cast<double>(most);
}

int64_t wire_bytes(const Layout& from, const Node& to) {
  const auto count = resolves(from, to.layout) ? elements_moved_to_reduce : elements_moved;
  return checked_mul(count(from, to.layout, values_of(to.shape)), size_of(to.type));
}

double move_time(const Layout& from, const Layout& to, const Shape& shape, DType type,
                 const Machine& machine) {
  if (!resolves(from, to)) {
    return time_over(link_between(from, to, machine),
                     elements_received(from, to, shape) * size_of(type));
  }
  const Layout narrowed = narrowed_layout(from, to, shape);
  const Layout reduced = reduced_layout(narrowed, to, shape);
  return time_over(link_along(*from.mesh, partial_axes(from), machine),
                   elements_received(narrowed, reduced, shape) * size_of(type)) +
         move_time(reduced, to, shape, type, machine);
}

double compute_time(const Node& node, const Graph& graph, const Layout& layout,
                    const std::vector<Layout>& needs) {
  const double results = mean_share(layout, node.shape);
  if (node.op->kind == OpKind::Matmul) {
    const Node& a = graph[node.operands[0]];
    Layout along_rows = replicated(*layout.mesh, 1);
    along_rows.splits[0] = needs[0].splits.back();
    return results * mean_share(along_rows, {a.shape.back()}) / kMultiplyAddsPerMicrosecond;
  }
  if (node.op->kind == OpKind::Attention) {
    return 2 * mean_share(needs[0], graph[node.operands[0]].shape) *
           static_cast<double>(graph[node.operands[1]].shape[2].value()) /
           kMultiplyAddsPerMicrosecond;
  }
  if (is_library_call(node)) return 2 * results * size_of(node.type) / kMemoryBytesPerMicrosecond;
  const double elements = works_on_rows(node) ? mean_share(needs[0], graph[node.operands[0]].shape)
                                              : kShareOfPass * results;
  return elements * size_of(node.type) / kMemoryBytesPerMicrosecond;
}

}  // namespace meshfuse
