#pragma once

#include <set>

#include "meshfuse/program.h"

namespace meshfuse {

/// A fusion for a framework that runs the forward and the backward pass apart. Both take all its
/// scalars.
struct Passes {
  /// Has more outputs: the results of those matrix products that the backward pass needs.
  Plan forward;
  /// Takes NAME_adjoint for each floating-point output, and by their names what it needs of the
  /// forward pass's inputs and outputs. It computes the rest again, and gives NAME_gradient.
  Plan backward;
  /// The inputs that some adjoint reaches. The others' gradients are zero.
  std::set<std::string> reached;
};

/// For the gradients of these inputs. The `unused` outputs get no adjoint, which unlike one of
/// zeros is safe beside infinities; the forward pass is the same whichever they are. Collective.
Passes differentiate(const Fusion& fusion, const std::vector<std::string>& inputs,
                     const World& world, const Sizes& sizes = {},
                     const std::set<std::string>& unused = {});

}  // namespace meshfuse
