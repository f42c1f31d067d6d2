#pragma once

#include "ir/graph.h"

namespace meshfuse {

/// What a value has of the update_halo ops that it is, or is a copy of.
struct HaloUpdate {
  /// What those start from.
  ValueId source;
  /// As the nearest of these values that has any states them.
  std::vector<Size> widths;
  /// For each dimension that is filled, whether it is periodic.
  std::map<int, bool> dims;

  /// Throws if there are dimensions to fill, and no halo is stated.
  void check_widths() const;
};

/// None if there is no such op.
std::optional<HaloUpdate> halo_update_of(ValueId value, const Graph& graph);

}  // namespace meshfuse
