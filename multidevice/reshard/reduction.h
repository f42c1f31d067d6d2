#pragma once

#include "reshard/intersection.h"

// A partial value is resolved within groups: the ranks that differ only along its partial axes.
namespace meshfuse {

/// The size of each group; 1 if nothing is pending.
int addends_of(const Layout& source);

/// Whether a reshard reduces. One between two partial layouts moves each addend on its own.
bool resolves(const Layout& source, const Layout& target);

/// Whether addends can move from one to the other and stay addends.
bool are_pending_alike(const Layout& a, const Layout& b);

/// The part of a partial `source` that its replicas need to reduce, each for its own share of
/// `target`. Nothing moves on the way there.
Layout narrowed_layout(const Layout& source, const Layout& target, const Shape& shape);

/// The layout that one collective gives a partial `source` on its way to `target`. It is the
/// target's wherever an all-reduce, a reduce-scatter or a reduce can deliver that.
Layout reduced_layout(const Layout& source, const Layout& target, const Shape& shape);

// The rest take a `target` that reduced_layout gave.

/// "all_reduce", "reduce_scatter" or "reduce".
std::string_view reduction_name(const Layout& source, const Layout& target);

/// One rank's group.
struct ReductionGroup {
  /// In the order in which their addends are combined. None outside the mesh.
  std::vector<int> ranks;
  /// What each of them ends with. In an all-reduce there is one entry for all.
  std::vector<Overlap> results;
};

ReductionGroup reduction_group(const Layout& source, const Layout& target, const Shape& shape,
                               int rank);

/// Elements that reach a rank from another, summed over all ranks.
int64_t elements_moved_to_reduce(const Layout& source, const Layout& target, const Shape& shape);

}  // namespace meshfuse
