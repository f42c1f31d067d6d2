#include "reshard/intersection.h"

#include <algorithm>

#include "access/storage.h"
#include "ir/layout.h"

namespace meshfuse {
namespace {

using Place = std::vector<int>;

// Calls `visit(place, dims)` for each share of the `other` layout that meets the one at `place`.
template <class Visit>
void for_each_overlap(const Layout& own, const Place& place, const Layout& other, bool sends,
                      const Shape& shape, Visit visit) {
  std::vector<std::vector<std::pair<Place, IndexMap>>> by_dim;
  for (const int dim : sequence(shape.size()))
    by_dim.push_back(overlaps_along(dim, shape[dim], own, place, other, sends));
  for_each_combination(by_dim, [&](const auto& choice) {
    Place share(other.mesh->axes().size());
    std::vector<IndexMap> dims;
    for (const auto& [part, common] : choice) {
      std::ranges::transform(share, part, share.begin(), std::plus());
      dims.push_back(common);
    }
    visit(share, dims);
  });
}

// Which replica of the share at `place` serves `receiver`. One in the mesh takes the replica in
// line with it, which is itself if it holds the share. Others take them in turn.
int sender_of(const Mesh& mesh, const std::vector<int>& replicas, Place place, int receiver) {
  const std::optional<Place> near = mesh.coordinates_of(receiver);
  int turn = receiver;
  for (const int axis : replicas) {
    place[axis] = near ? (*near)[axis] : turn % mesh.axis_size(axis);
    turn /= mesh.axis_size(axis);
  }
  return mesh.rank_at(place);
}

// Replaces what a rank has in common with itself by the parts of that outside its share.
void leave_out_share(std::vector<Overlap>& overlaps, const Layout& target, const Shape& shape,
                     int rank) {
  const auto found = std::ranges::find(overlaps, std::vector{rank}, &Overlap::peers);
  if (found == overlaps.end()) return;
  Overlap rest = *found;
  overlaps.erase(found);
  for (const int dim : sequence(shape.size())) {
    const int64_t before =
        cells_before(target, dim, shape[dim], *target.mesh->coordinates_of(rank));
    const auto is_share = [&](const SpanPair& pair) { return pair.to.start == before; };
    Overlap outside = rest;
    std::erase_if(outside.dims[dim], is_share);
    std::erase_if(rest.dims[dim], std::not_fn(is_share));
    if (outside.elements() > 0) overlaps.push_back(std::move(outside));
  }
}

}  // namespace

std::vector<int> unsplit_axes(const Layout& layout) {
  std::vector<int> axes = sequence(layout.mesh->axes().size());
  for (const std::vector<Split>& splits : layout.splits) {
    for (const int axis : axes_of(layout, splits)) std::erase(axes, axis);
  }
  return axes;
}

int64_t Overlap::elements() const {
  return product_of(dims, [&](const IndexMap& dim) { return size_of(dim); });
}

Overlap::Part Overlap::chunk(const std::vector<int>& order, Chunk chunk) const {
  Part part = mapped(dims, [&](const IndexMap& dim) { return interval(0, size_of(dim)); });
  for (const int dim : order) {
    const int64_t size = part[dim].length;
    const int64_t parts = std::clamp<int64_t>(size, 1, chunk.count);
    const int64_t begin = size * (chunk.index % parts) / parts;
    part[dim] = interval(begin, size * (chunk.index % parts + 1) / parts - begin);
    chunk = {chunk.index / parts, chunk.count / parts};
  }
  if (chunk.index > 0) part.assign(std::max<size_t>(dims.size(), 1), Span());
  return part;
}

Overlap Overlap::within(const Part& part) const {
  Overlap kept = {std::vector<IndexMap>(part.size()), peers};
  for (size_t dim = 0; dim < dims.size(); ++dim)
    kept.dims[dim] = part_of(dims[dim], part[dim].start, part[dim].end());
  return kept;
}

Overlap overlap_between(const Layout& source, const Layout& target, const Shape& shape,
                        const Place& from, const Place& to) {
  Overlap overlap;
  for (const int dim : sequence(shape.size())) {
    overlap.dims.push_back(compose(owned_indices(source, dim, shape[dim], from),
                                   inverse(owned_indices(target, dim, shape[dim], to))));
  }
  return overlap;
}

std::vector<std::pair<Place, IndexMap>> overlaps_along(int dim, int64_t extent, const Layout& own,
                                                       const Place& place, const Layout& other,
                                                       bool sends) {
  const IndexMap held = owned_indices(own, dim, extent, place);
  std::vector<std::pair<Place, IndexMap>> overlaps;
  for (const Place& peer : places_along(*other.mesh, axes_of(other, other.splits[dim]))) {
    const IndexMap theirs = owned_indices(other, dim, extent, peer);
    // Both ends compose the same way, and so agree on the order of the spans.
    IndexMap common = compose(sends ? held : theirs, inverse(sends ? theirs : held));
    if (!common.empty()) overlaps.emplace_back(peer, std::move(common));
  }
  return overlaps;
}

RankTransfers plan_transfers(const Layout& source, const Layout& target, const Shape& shape,
                             int rank) {
  const std::vector<int> source_replicas = unsplit_axes(source);
  const std::vector<int> target_replicas = unsplit_axes(target);
  const std::optional<Place> from = source.mesh->coordinates_of(rank);
  const std::optional<Place> to = target.mesh->coordinates_of(rank);
  RankTransfers transfers;
  const auto send = [&](const Place& share, const std::vector<IndexMap>& dims) {
    std::vector<int> peers;
    for (const Place& place : places_along(*target.mesh, target_replicas, share)) {
      const int peer = target.mesh->rank_at(place);
      if (sender_of(*source.mesh, source_replicas, *from, peer) == rank) peers.push_back(peer);
    }
    if (!peers.empty()) transfers.sends.push_back({dims, peers});
  };
  const auto receive = [&](const Place& share, const std::vector<IndexMap>& dims) {
    transfers.receives.push_back({dims, {sender_of(*source.mesh, source_replicas, share, rank)}});
  };
  if (from) for_each_overlap(source, *from, target, /*sends=*/true, shape, send);
  if (to) for_each_overlap(target, *to, source, /*sends=*/false, shape, receive);
  if (target.preimage && target.preimage->keeps_share) {
    leave_out_share(transfers.sends, target, shape, rank);
    leave_out_share(transfers.receives, target, shape, rank);
  }
  return transfers;
}

int64_t elements_lacking(const Layout& source, const Layout& target, const Shape& shape, int rank) {
  const Place to = *target.mesh->coordinates_of(rank);
  const std::optional<Place> from = source.mesh->coordinates_of(rank);
  int64_t wanted = 1;
  int64_t held = from ? 1 : 0;
  for (const int dim : sequence(shape.size())) {
    const IndexMap indices = owned_indices(target, dim, shape[dim], to);
    wanted *= size_of(indices);
    if (held > 0)
      held *= size_of(compose(owned_indices(source, dim, shape[dim], *from), inverse(indices)));
  }
  return wanted - held;
}

int64_t elements_moved(const Layout& source, const Layout& target, const Shape& shape) {
  int64_t moved = 0;
  for (const Place& to : places_along(*target.mesh, sequence(target.mesh->axes().size())))
    moved = checked_add(moved, elements_lacking(source, target, shape, target.mesh->rank_at(to)));
  return moved;
}

bool same_shares(const Layout& a, const Layout& b, const Shape& shape) {
  if (!(*a.mesh == *b.mesh) || partial_axes(a) != partial_axes(b) || a.pending != b.pending)
    return false;
  if (a.preimage && b.preimage) return ownership_of(a).to_string() == ownership_of(b).to_string();
  if (a.preimage) return same_shares(b, a, shape);
  if (fills_halo(b)) return false;
  if (b.preimage) {
    const std::optional<Layout> plain = without_preimage(b, shape[b.preimage->dim]);
    return plain && same_shares(a, *plain, shape);
  }
  if (a.splits == b.splits) return true;
  // Dimension by dimension, so that empty shares have the same shape too.
  for (const int dim : sequence(shape.size())) {
    if (!same_indices(a, dim, b, dim, shape[dim])) return false;
  }
  return true;
}

}  // namespace meshfuse
