#pragma once

#include "base/machine.h"
#include "ir/graph.h"
#include "reshard/route.h"

// What all ranks decide alike about a graph's reshards.
namespace meshfuse {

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
