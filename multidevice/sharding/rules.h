#pragma once

#include "ir/graph.h"

// How an op's layout and its operands' follow from each other.
namespace meshfuse {

/// Sets the layout that the node's operands give it; none if none of them has a mesh. Throws if the
/// op would move elements between ranks by itself.
void infer_layout(Node& node, const Graph& graph);

/// Where a node that has its layout needs an operand that has a mesh.
Layout needed_layout(const Node& node, const Graph& graph, size_t operand);

/// The splits, over more than one rank, of the dimensions that the node reduces.
std::vector<Split> splits_along_rows(const Node& node, const Graph& graph);

/// The splits of a reshape's result under which every element keeps its owner, if there are any.
std::optional<std::vector<std::vector<Split>>> reshaped_splits(const Layout& layout,
                                                               const Shape& from, const Shape& to);

/// The same for the dimension that a resize op changes.
std::optional<std::vector<Split>> resized_splits(const Node& node, const Graph& graph,
                                                 const Mesh& mesh);

}  // namespace meshfuse
