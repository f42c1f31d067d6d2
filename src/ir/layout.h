#pragma once

#include "meshfuse/layout.h"

namespace meshfuse {

/// Result index `start + i` is operand index `source + i * step`, for each i below `length`.
template <class Integer>
struct Stretch {
  int operand;
  Integer start, length, source, step = 1;
};

/// Makes a layout that of a resize op's operand. Along `dim` the splits divide the op's result, and
/// a rank holds what its part of that is made of: in the result's order, or reversed for a negative
/// step.
struct Preimage {
  int dim;
  int64_t extent;
  std::vector<Stretch<int64_t>> stretches;
  /// How many indices past its part a rank's window goes on, where several ops share it.
  int64_t reach = 0;

  /// A halo update has one of these for each dimension, and no `dim`. A rank then holds its share
  /// and the cells around it that are filled.
  struct Surround {
    int64_t width = 0;
    bool is_periodic = false;
  };
  std::vector<Surround> surrounds{};
  /// For a halo update: whether the share is in its place already.
  bool keeps_share = false;
};

inline bool fills_halo(const Layout& layout) {
  return layout.preimage && !layout.preimage->surrounds.empty();
}

/// A halo update's layout as its user sees it; any other as it is.
Layout without_surrounds(Layout layout);

/// What is pending where one rank holds each element, and the others zero bits in its place.
inline constexpr const char* kPendingChoice = "choice";

/// Checks a layout against a tensor's number of dimensions, and spells DIDx and its like by the
/// axes' own names. Sizes that are still names pass.
Layout checked_layout(Layout layout, size_t dimensions);

/// Every rank of the mesh holds everything.
Layout replicated(const Mesh& mesh, size_t dimensions);

/// The dimensions in memory, outermost first: as stated, by the stated strides, or row-major.
std::vector<int> allocation_order(const Layout& layout, size_t dimensions);

/// The mesh axes, of more than one rank and in rising order, over which an op is pending.
std::vector<int> partial_axes(const Layout& layout);

/// Whether the splits leave every rank consecutive indices.
bool gives_one_run(const std::vector<Split>& splits);

/// How many ranks hold each share, or each addend of one.
int replicas_of(const Layout& layout);

/// A rank's position among those that hold addends of its share; 0 if nothing is pending.
int addend_index(const Layout& layout, int rank);

/// With nothing pending, and replicated where something was.
Layout resolved(Layout layout);

/// Who holds what, without how it is stored.
Layout ownership_of(const Layout& layout);

/// Throws if a size is negative, or the tensor is past the limits.
void check_shape(const std::vector<Size>& shape);

inline int ranks_along(const Layout& layout, const Split& split) {
  return layout.mesh->axis_size(layout.mesh->axis(split.axis));
}

}  // namespace meshfuse
