#pragma once

#include <string>
#include <vector>

#include "meshfuse/fusion.h"

// A tensor's loop and allocation domains as users write them: steps from its logical domain.
namespace meshfuse {

struct DomainStep {
  enum class Kind { Split, Merge, Reorder, Parallelize, SetAllocation };
  Kind kind;
  /// Positions in the loop domain as it stands before the step.
  std::vector<int> axes;
  Size size{};
  Side side = Side::Inner;
  std::string on{};

  /// For a parallelize step: whether `on` is a mesh axis, and not BIDx, TIDx, vector or the like.
  bool is_on_mesh() const;
  std::string to_string() const;
  bool operator==(const DomainStep&) const = default;
};

/// Whether the steps schedule a kernel, and do not just describe a layout.
bool schedules_kernel(const std::vector<DomainStep>& steps);

/// A position among `count` loop axes, counted from the front. Throws if it is out of range.
int loop_position(int axis, size_t count);
/// The positions that a reorder or set_allocation step lists.
std::vector<int> loop_positions(const std::vector<int>& axes, size_t count);

/// Checks the positions that the steps name.
void check_steps(const std::vector<DomainStep>& steps, size_t dimensions);

/// `pinned` with the splits and the allocation that the steps describe. Sizes must be known.
/// Throws if they describe none.
Layout layout_from_steps(const std::vector<DomainStep>& steps, const std::vector<Size>& shape,
                         Layout pinned, const std::vector<Mesh>& meshes);

/// A layout's domain with its dimensions in `order`: device axes first, as "DIDx(i0):4", then
/// local ones, as "i0:256".
std::vector<std::string> describe_domain(const Layout& layout, const LocalShape& sizes,
                                         const std::vector<int>& order);

}  // namespace meshfuse
