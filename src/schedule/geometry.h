#pragma once

#include <vector>

#include "schedule/loop_domain.h"

namespace meshfuse {

/// Ids that pick among so few neighbours are as good as a short stride, given a tile.
inline constexpr int64_t kMostPickedNearby = 512;

/// A stride as a number. One that varies is judged at the start of the first piece, and one that
/// ids decide by how far they reach.
int64_t typical(Expr stride, const Body& body);

/// How a body's accesses run through its iteration space: what schedulers decide from. It guides
/// choices only. Lowering proves whatever it relies on from the addresses themselves.
class Geometry {
 public:
  /// Body axes that every access steps through as one.
  struct Dim {
    AxisId axis;
    /// In the largest piece.
    int64_t extent;
    /// Whether another call may bring another extent to the same kernel.
    bool run_time;
  };
  struct Walk {
    int element_bytes;
    /// The bytes that it touches in the largest piece.
    double bytes;
    /// For each dim: the stride, and a number that divides it in every piece.
    std::vector<int64_t> strides, stride_divisors;
    int64_t base_divisor;
    /// The dims that it moves along, innermost first.
    std::vector<int> order;
    /// How many of those, from the first, form one run of consecutive addresses. A load's may fall.
    size_t contiguous;
    /// Whether a load could be copied to shared memory by the dims that it moves along alone.
    bool can_be_staged = true;
  };

  explicit Geometry(const Body& body);

  const Body& body() const { return body_; }
  /// A domain in which the dims are axes, and the body's unrolled axes are bound.
  const LoopDomain& domain() const { return domain_; }
  /// In the order of the main store, outermost first.
  const std::vector<Dim>& dims() const { return dims_; }
  /// One for each access.
  const std::vector<Walk>& walks() const { return walks_; }
  /// The store that writes the most.
  int main_store() const { return main_store_; }
  /// Whether that goes to a window. A warp's stores must then join up in each instruction, so a
  /// thread takes only one vector of a run.
  bool stores_to_peers() const { return body_.accesses[main_store_].is_in_window; }
  /// Points in all the pieces together, or somewhat more.
  double points() const;

  /// A number that divides an access's address wherever the indices of `dims` are zero.
  int64_t alignment_across(int access, const std::vector<int>& dims) const;

 private:
  const Body& body_;
  LoopDomain domain_;
  std::vector<Dim> dims_;
  std::vector<Walk> walks_;
  int main_store_ = -1;
};

}  // namespace meshfuse
