#pragma once

#include <vector>

#include "access/span.h"
#include "base/integer.h"

namespace meshfuse {

/// A rank's sizes, each marked if kernels take it as an argument.
using Extents = std::vector<Int>;

/// From local to global indices along `dim`, for the rank at `coordinates` in the layout's mesh.
IndexMap owned_indices(const Layout& layout, int dim, int64_t extent,
                       const std::vector<int>& coordinates);

/// None outside the layout's mesh.
std::optional<Extents> local_extents(const Layout& layout, const std::vector<Size>& shape,
                                     int rank);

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

/// How many consecutive local indices from `local` on are consecutive globally too, and the
/// global index of the first.
Span run_at(const IndexMap& indices, int64_t local);

}  // namespace meshfuse
