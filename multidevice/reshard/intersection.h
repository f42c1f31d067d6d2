#pragma once

#include <optional>
#include <vector>

#include "access/span.h"

// A reshard is an intersection: each rank receives what it wants and does not hold, in one step.
namespace meshfuse {

/// The mesh axes that split no dimension, in rising order.
std::vector<int> unsplit_axes(const Layout& layout);

/// One of `count` parts of every message.
struct Chunk {
  int64_t index = 0, count = 1;
  /// The one dimension to cut, if not the longest.
  std::optional<int> dim{};
};

/// The elements that one source share and one target share have in common.
struct Overlap {
  /// For each dimension, from local indices in the source to local indices in the target.
  std::vector<IndexMap> dims;
  /// The ranks it goes to or the rank it comes from. This rank may be among them.
  std::vector<int> peers;

  /// For each dimension, an interval of positions among its indices.
  using Part = std::vector<Span>;

  int64_t elements() const;
  /// Cuts the dimensions in `order`, each as finely as it takes. Both ends cut alike.
  Part chunk(const std::vector<int>& order, Chunk chunk) const;
  Overlap within(const Part& part) const;
};

/// For the shares at two places in the layouts' meshes. It may be empty, and has no peers.
Overlap overlap_between(const Layout& source, const Layout& target, const Shape& shape,
                        const std::vector<int>& from, const std::vector<int>& to);

/// One dimension of the overlaps of the share at `place`, each with the `other` share's place along
/// the axes that split it. None is empty.
std::vector<std::pair<std::vector<int>, IndexMap>> overlaps_along(int dim, int64_t extent,
                                                                  const Layout& own,
                                                                  const std::vector<int>& place,
                                                                  const Layout& other, bool sends);

/// One rank's part in a reshard. No overlap is empty.
struct RankTransfers {
  std::vector<Overlap> sends, receives;
};

/// Takes time in proportion to the mesh axes' sizes and the rank's peers.
RankTransfers plan_transfers(const Layout& source, const Layout& target, const Shape& shape,
                             int rank);

/// What a rank of the target's mesh wants and does not hold.
int64_t elements_lacking(const Layout& source, const Layout& target, const Shape& shape, int rank);

/// Elements that reach a rank from another, summed over all ranks.
int64_t elements_moved(const Layout& source, const Layout& target, const Shape& shape);

/// Whether every rank holds the same elements under both layouts.
bool same_shares(const Layout& a, const Layout& b, const Shape& shape);

}  // namespace meshfuse
