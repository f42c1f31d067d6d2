#pragma once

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
};

/// For the gradients of these inputs. Collective.
Passes differentiate(const Fusion& fusion, const std::vector<std::string>& inputs,
                     const World& world, const Sizes& sizes = {});

}  // namespace meshfuse
