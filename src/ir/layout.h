#pragma once

#include "meshfuse/layout.h"

namespace meshfuse {

/// Checks a layout against a tensor's number of dimensions, and spells DIDx and its like by the
/// axes' own names. Sizes that are still names pass.
Layout checked_layout(Layout layout, size_t dimensions);

/// Every rank of the mesh holds everything.
Layout replicated(const Mesh& mesh, size_t dimensions);

/// The dimensions in memory, outermost first: as stated, by the stated strides, or row-major.
std::vector<int> allocation_order(const Layout& layout, size_t dimensions);

/// The mesh axes, of more than one rank and in rising order, over which an op is pending.
std::vector<int> partial_axes(const Layout& layout);

/// How many ranks hold each share, or each addend of one.
int replicas_of(const Layout& layout);

/// With nothing pending, and replicated where something was.
Layout resolved(Layout layout);

/// Who holds what, without how it is stored.
Layout ownership_of(const Layout& layout);

/// Throws if a size is negative, or the tensor is past the limits.
void check_shape(const std::vector<Size>& shape);

}  // namespace meshfuse
