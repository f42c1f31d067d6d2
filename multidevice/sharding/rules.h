#pragma once

#include "ir/ops/op.h"

// How an op's layout and its operands' follow from each other.
namespace meshfuse {

/// The operand's dimension that runs along one of the node's, if any does.
std::optional<int> dim_in_operand(const Node& node, const Graph& graph, size_t operand, int dim);
bool runs_through_an_operand(const Node& node, const Graph& graph, int dim);

/// One way to compute a node with no communication.
struct Placement {
  Layout layout;
  /// For each operand, where it must be.
  std::vector<Layout> needs;
};

/// What a placement is to start from.
struct Offer {
  /// For each operand, a layout that it can have. Some have no mesh.
  std::vector<const Layout*> operands;
  /// The operand that chooses first, where two would split different factors over one mesh axis.
  size_t leader = 0;
  /// Whether what is pending in the leader is to stay so.
  bool stays_pending = false;
  /// If set, the splits that the result is to have, on the leader's mesh.
  const Layout* wanted = nullptr;
  /// If set, the result's dimension that gets the mesh axes of those that the op needs whole.
  std::optional<int> heir{};
};

/// None if the op is not linear in what is to stay pending, or cannot give what is wanted.
std::optional<Placement> place(const Node& node, const Graph& graph, const Offer& offer);

/// The dimensions that could be an offer's heir; none if the op takes the leader as it is split.
std::vector<int> heirs_of(const Node& node, const Graph& graph, const Offer& offer);

/// The operands that have a mesh, from the one that would cost most to move.
std::vector<size_t> leaders_of(const Node& node, const Graph& graph,
                               const std::vector<const Layout*>& operands);

/// Gives a node the placement that its operands' layouts suggest; none if none of them has a mesh.
/// With `stays_pending`, the op must be linear in what is.
void follow_operands(Node& node, const Graph& graph, bool stays_pending);

/// The splits, over more than one rank, of the dimensions that a placed node reduces.
std::vector<Split> splits_along_rows(const Node& node, const Graph& graph);

/// Attention runs on whole sequences, and each query head beside its key head.
Placement place_attention(const Node& node, const Graph& graph, const Offer& offer);

using Splits = std::vector<std::vector<Split>>;

/// The splits of a reshape's result under which every element keeps its owner, if there are any.
/// With `at_any_cost`, dimensions for which there are none are split all the same, and some
/// elements change their owner.
std::optional<Splits> reshaped_splits(const Layout& layout, const Shape& from, const Shape& to,
                                      bool at_any_cost = false);

/// The shape between a reshape's merging and its splitting.
Shape merged_shape(const Shape& from, const Shape& to);

/// Splits for the dimension that a resize op changes, under which every element keeps its owner:
/// those that the offer wants, or with none any.
std::optional<std::vector<Split>> resized_splits(const Node& node, const Graph& graph,
                                                 const Offer& offer, const Resizing& resizing);

}  // namespace meshfuse
