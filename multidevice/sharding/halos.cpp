#include <algorithm>

#include "ir/ops/halo.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "sharding/overwrites.h"
#include "sharding/passes.h"

namespace meshfuse {
namespace {

// Each turn round a periodic dimension is a piece.
constexpr int64_t kMostTurns = 8;

Preimage surrounds_of(const Node& node, const HaloUpdate& update) {
  Preimage preimage = {-1, 0, {}};
  preimage.surrounds.resize(node.shape.size());
  for (const auto& [dim, is_periodic] : update.dims) {
    const int64_t width = update.widths[dim].value();
    const int64_t extent = node.shape[dim].value();
    MF_USER_CHECK(width == 0 || gives_one_run(node.layout.splits[dim]),
                  "update_halo: a share of dimension {} on {} is not one run, and so has no sides",
                  dim, ownership_of(node.layout).to_string());
    MF_USER_CHECK(
        !is_periodic || extent == 0 || width <= kMostTurns * extent,
        "update_halo: a halo of {} goes round the {} cells of dimension {} more than {} times",
        width, extent, dim, kMostTurns);
    preimage.surrounds[dim] = {width, is_periodic};
  }
  return preimage;
}

// The node that takes the place of `value`, if that comes of update_halo.
std::optional<Node> filled(ValueId value, const Graph& graph, const std::vector<int>& uses,
                           const Output* output) {
  std::optional<HaloUpdate> update = halo_update_of(value, graph);
  if (!update) return std::nullopt;
  in_context(graph[value].source, [&] { update->check_widths(); });
  if (update->widths.empty()) return std::nullopt;
  // A transpose that leads only here is part of the same exchange.
  while (graph[update->source].op->name == "copy" && uses[update->source] == 1 &&
         !graph[update->source].cut)
    update->source = graph[update->source].operands[0];
  Node node = as_copy_of(graph[value], update->source);
  node.layout.halo = update->widths;
  node.is_pinned = true;
  node.reason += "; its halo is filled";
  return in_context(node.source, [&] {
    MF_USER_CHECK(partial_axes(node.layout).empty(), "update_halo: its result cannot be partial");
    Preimage preimage = surrounds_of(node, *update);
    preimage.keeps_share = output != nullptr && output->into &&
                           graph.inputs[*output->into] == update->source &&
                           graph[update->source].layout.partial.empty() &&
                           is_stored_alike(graph[update->source], node);
    node.layout.preimage = std::make_shared<Preimage>(std::move(preimage));
    return node;
  });
}

}  // namespace

Graph fill_halos(const Graph& graph) {
  const auto updates_halo = [](const Node& node) { return node.op->name == "update_halo"; };
  if (std::ranges::none_of(graph.nodes, updates_halo)) return graph;
  const std::vector<int> uses = graph.live_uses();
  Graph result;
  std::vector<ValueId> images;
  // A custom call reads an output that holds what it needs.
  std::map<std::pair<ValueId, std::string>, ValueId> delivered;
  const auto key_of = [](const Node& node) {
    Layout layout = ownership_of(node.layout);
    layout.halo = node.layout.halo;
    Preimage preimage = *layout.preimage;
    preimage.keeps_share = false;
    layout.preimage = std::make_shared<Preimage>(preimage);
    return std::pair(node.operands[0], layout.to_string());
  };
  // By the value that they start from: the outputs' positions, and the nodes that replace them.
  std::map<ValueId, std::map<size_t, Node>> by_source;
  for (size_t k = 0; k < graph.outputs.size(); ++k) {
    const Output& output = graph.outputs[k];
    if (const std::optional<Node> node = filled(output.value, graph, uses, &output))
      by_source[node->operands[0]][k] = *node;
  }
  const auto append = [&](Node node) {
    node.operands = {images[node.operands[0]]};
    if (!result[node.operands[0]].layout.mesh) {
      Node placed = node;
      placed.layout = without_surrounds(ownership_of(node.layout));
      node.operands = {result.append(std::move(placed))};
    }
    return result.append(std::move(node));
  };
  std::map<size_t, ValueId> outputs;
  rewrite(graph, result, [&](Node node) {
    const auto id = static_cast<ValueId>(images.size());
    for (size_t k = 0; node.op->kind == OpKind::Custom && k < node.operands.size(); ++k) {
      const std::optional<Node> operand = filled(graph[id].operands[k], graph, uses, nullptr);
      if (!operand) continue;
      const auto [known, is_new] = delivered.try_emplace(key_of(*operand));
      if (is_new) known->second = append(*operand);
      node.needs[k] = result[node.operands[k] = known->second].layout;
    }
    images.push_back(result.append(std::move(node)));
    for (const auto& [position, output] : by_source[id])
      delivered.emplace(key_of(output), outputs[position] = append(output));
    return images.back();
  });
  for (const auto& [position, value] : outputs) result.outputs[position].value = value;
  return without_dead_values(result);
}

}  // namespace meshfuse
