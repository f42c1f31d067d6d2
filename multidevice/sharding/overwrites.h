// Outputs that go into inputs.
#pragma once

#include "access/frame.h"
#include "reshard/in_place_route.h"

namespace meshfuse {

/// Whether two values have one type and shape, and their layouts store the same shares alike.
bool is_stored_alike(const Node& a, const Node& b);

/// Whether an output is the very tensor that it goes into, with whatever strides that has.
bool is_its_input(const Output& output, const Graph& graph);

/// A move to an output, which is all that is made of the input that it goes into, element by
/// element.
struct Overwrite {
  ValueId reshard, input;
  /// For each of the input's dimensions, the source's.
  std::vector<int> dims;
  bool is_its_input;

  /// `output` is where the rank holds that.
  CommonMemory memory(const Frame& frame, const Piece& output) const;
};

/// By their reshards.
std::map<ValueId, Overwrite> overwrites_in(const Graph& graph);

}  // namespace meshfuse
