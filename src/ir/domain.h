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

  std::string to_string() const;
};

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
