#pragma once

#include "base/machine.h"
#include "ir/graph.h"

// Predicted times, in microseconds. They only rank alternatives, and are not fitted to a machine.
namespace meshfuse {

/// The latency of a step, and the bytes that a rank receives over its links' bandwidth. Links
/// between hosts are slower than those within one. Zero if nothing moves.
double move_time(const Layout& from, const Layout& to, const Shape& shape, DType type,
                 const Machine& machine);

/// A few of a mesh's ranks, from its ends and its middle.
std::set<int> sample_ranks(const Mesh& mesh);

/// Bytes that reach a rank from another, summed over all ranks, as a value goes from a layout to
/// its own.
int64_t wire_bytes(const Layout& from, const Node& to);

/// The mesh axes along which data travels, between layouts on one mesh.
std::vector<int> changed_axes(const Layout& from, const Layout& to);

/// The most that a rank receives, judged on a few ranks.
double elements_received(const Layout& from, const Layout& to, const Shape& shape);

/// A rank's work for a node that has these layouts.
double compute_time(const Node& node, const Graph& graph, const Layout& layout,
                    const std::vector<Layout>& needs);

}  // namespace meshfuse
