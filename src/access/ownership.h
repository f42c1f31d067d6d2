#pragma once

#include <generator>
#include <vector>

#include "access/span.h"
#include "base/integer.h"
#include "ir/layout.h"

namespace meshfuse {

/// A rank's sizes, each marked if kernels take it as an argument.
using Extents = std::vector<Int>;

/// From local to global indices along `dim`, for the rank at `coordinates` in the layout's mesh.
IndexMap owned_indices(const Layout& layout, int dim, int64_t extent,
                       const std::vector<int>& coordinates);

/// For each of the dimension's splits in turn, the part that the rank takes of what is left. A part
/// may run past the end of that.
std::vector<Span> parts_along(const Layout& layout, int dim, int64_t extent,
                              const std::vector<int>& coordinates);

/// `place`, or else the mesh's first, at every position along the `axes`.
std::generator<const std::vector<int>&> places_along(Mesh mesh, std::vector<int> axes,
                                                     std::vector<int> place = {});

/// How many of those come before the rank's share, in a halo update.
int64_t cells_before(const Layout& layout, int dim, int64_t extent,
                     const std::vector<int>& coordinates);

/// The most indices of a dimension that any rank holds.
int64_t largest_extent(const Layout& layout, int dim, int64_t extent);

/// The same shares as plain splits, if a preimage deals each of a dimension's `extent` indices to
/// one rank, in order.
std::optional<Layout> without_preimage(const Layout& layout, int64_t extent);

/// Whether every rank holds the same indices of two dimensions of this size. The layouts have the
/// same mesh, or one has none and so holds all.
bool same_indices(const Layout& a, int a_dim, const Layout& b, int b_dim, int64_t extent);

/// The mesh axes that the splits use.
std::vector<int> axes_of(const Layout& layout, const std::vector<Split>& splits);

/// How a layout stores a share of the given sizes.
struct Allocation {
  std::vector<Int> strides;
  int64_t offset = 0;
  int64_t elements = 0;
};
Allocation allocation_of(const Layout& layout, const Extents& extents);

/// The lowest and highest offsets that a non-empty strided box reaches from its index zero.
std::pair<int64_t, int64_t> reach_of(const std::vector<int64_t>& sizes,
                                     const std::vector<int64_t>& strides);

/// How many of the owned indices lie below a global one.
int64_t count_below(const IndexMap& owned, int64_t global);

/// How many consecutive local indices from `local` on are consecutive globally too, and the
/// global index of the first.
Span run_at(const IndexMap& indices, int64_t local);

}  // namespace meshfuse
