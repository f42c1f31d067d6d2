#pragma once

#include "base/machine.h"
#include "sharding/overwrites.h"
#include "sharding/tensor_view.h"

// What all ranks decide alike about a graph's reshards.
namespace meshfuse {

/// What all ranks know of where a reshard starts and ends.
struct ReshardEnds {
  std::optional<TensorView> source, target;
  bool target_is_read;
  std::optional<Overwrite> overwrite;
};

/// The first of the chunks that a reshard goes in, which may be the only one. Under a limit on
/// scratch memory they take that in turn. Otherwise they have a `dim`, and overlap other steps.
Chunk first_chunk(ValueId reshard, const ReshardEnds& ends, const Graph& graph,
                  const Machine& machine);

/// The reshards in steps. Small ones of one kind go together, and so do moves between the same
/// layouts.
std::vector<std::vector<ValueId>> bundled(const std::vector<ValueId>& reshards, const Graph& graph);

/// How a library takes the elements of a collective.
struct LibraryForm {
  DType type;
  /// Of that type, for each of the value's.
  int count;
  /// A reduce op's name, or nothing.
  std::string op;
};

/// None for a reshard that is no collective, or whose type and op a library would get wrong.
std::optional<LibraryForm> library_form(ValueId reshard, const Graph& graph);

/// Whether the transport is to run a collective by its own algorithm. All its ranks agree.
bool is_left_to_transport(ValueId reshard, const LocalCollective& collective, const Graph& graph,
                          const Machine& machine);

}  // namespace meshfuse
