#include "segment/segment.h"

#include <algorithm>
#include <set>

#include "access/trace.h"
#include "base/text.h"
#include "ir/ops/op.h"

namespace meshfuse {
namespace {

// Past this, computing a value again for each index costs more than storing it.
constexpr size_t kMostIndices = 8;
// Rearrangements that do not cancel double the work of an index at each step.
constexpr int64_t kLongestIndex = 200;

// The values that a root computes or reads along all of its own axes, with their axes.
using Footprint = std::map<ValueId, std::vector<int>>;

class Segmenter {
 public:
  explicit Segmenter(const Graph& graph) : graph_(graph), whole_(graph, std::nullopt) {
    for (const Output& output : graph.outputs) tensors_.insert(output.value);
    for (ValueId id = 0; id < graph.size(); ++id) {
      if (graph[id].op->kind == OpKind::Reshard) reshards_of_[graph[id].operands[0]].push_back(id);
      is_view_.push_back(is_view(graph[id]));
      if (graph[id].cut && graph[id].op->kind != OpKind::Input) cut(id, "the program cuts there");
    }
  }

  Segments run() {
    // From the last value back, because tracing a root can cut at an earlier value.
    std::map<ValueId, Footprint> footprints;
    for (ValueId id = graph_.size(); id-- > 0;) {
      if (tensors_.contains(id) || reshards_of_.contains(id)) footprints[id] = trace_root(id);
    }
    std::vector<size_t> phase(graph_.size());
    for (ValueId id = 0; id < graph_.size(); ++id) {
      for (const ValueId operand : graph_[id].operands) {
        const bool boundary =
            graph_[id].op->kind == OpKind::Reshard || result_.cuts.contains(operand);
        phase[id] = std::max(phase[id], phase[operand] + (boundary ? 1 : 0));
      }
      if (tensors_.contains(id)) place(phase[id], {id, std::nullopt, {}}, footprints[id]);
      for (const ValueId reshard : reshards_of_[id]) {
        place(phase[id], {id, reshard, {}}, footprints[id]);
        result_.phases[phase[id]].reshards.push_back(reshard);
      }
    }
    return std::move(result_);
  }

 private:
  // Whether computing it is no more work than reading a stored copy would be.
  bool is_view(const Node& node) const {
    using enum OpKind;
    const OpKind kind = node.op->kind;
    if (node.operands.empty() || node.weak || node.cut || kind == Reshard) return true;
    const bool one_source = kind == Resize && node.operands.size() == 1 &&
                            node.op->resize(node, graph_).stretches.size() == 1;
    return (kind == Move || kind == Reshape || kind == Cast || one_source) &&
           is_view_[node.operands[0]];
  }

  void cut(ValueId id, std::string reason) {
    result_.cuts.emplace(id, std::move(reason));
    tensors_.insert(id);
  }

  // For each of the value's dimensions the root's, if they are the same but for their order.
  std::optional<std::vector<int>> axes_in_common(ValueId id, const Use& use, ValueId root,
                                                 const Index& variables) const {
    if (use.index.size() != variables.size() ||
        !std::is_permutation(variables.begin(), variables.end(), use.index.begin()))
      return std::nullopt;
    const Node& node = graph_[id];
    std::vector<int> axes;
    for (const std::optional<int>& axis : plain_axes(use.index, variables)) {
      const size_t dim = axes.size();
      if (node.shape[dim] != graph_[root].shape[*axis] ||
          (node.layout.mesh && node.layout.splits[dim] != graph_[root].layout.splits[*axis])) {
        return std::nullopt;
      }
      axes.push_back(*axis);
    }
    return axes;
  }

  Footprint trace_root(ValueId root) {
    ExprPool pool;
    const Index variables = variables_over(box_of(whole_.extents(root)), pool);
    Trace trace(whole_, pool);
    trace.need(root, variables);
    Footprint footprint;
    trace.complete([&](ValueId id, const std::vector<Use>& uses) {
      const bool placed = graph_[id].layout.mesh.has_value();
      if (const auto axes = axes_in_common(id, uses[0], root, variables); axes && placed)
        footprint[id] = *axes;
      const OpKind kind = graph_[id].op->kind;
      if (kind == OpKind::Input || kind == OpKind::Reshard) return true;
      if (uses.size() > kMostIndices && !is_view_[id]) {
        cut(id, fmt::format("it is needed at {} indices", uses.size()));
      }
      for (const Expr& entry : uses[0].index) {
        if (entry.size() > kLongestIndex && !graph_[id].operands.empty())
          cut(id, "its index has grown too long");
      }
      return id != root && result_.cuts.contains(id);
    });
    return footprint;
  }

  // A root joins the first group of its phase with which it has a whole value in common.
  void place(size_t phase, Root root, const Footprint& footprint) {
    if (result_.phases.size() <= phase) result_.phases.resize(phase + 1);
    std::vector<std::vector<Root>>& groups = result_.phases[phase].groups;
    root.axes = sequence(graph_[root.value].shape.size());
    size_t group = groups.size();
    for (const auto& [value, own_axes] : footprint) {
      const auto found = group_of_.find({phase, value});
      if (found == group_of_.end()) continue;
      group = found->second.first;
      for (size_t dim = 0; dim < own_axes.size(); ++dim)
        root.axes[own_axes[dim]] = found->second.second[dim];
      break;
    }
    for (auto [value, axes] : footprint) {
      for (int& axis : axes) axis = root.axes[axis];
      group_of_.try_emplace({phase, value}, group, axes);
    }
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(std::move(root));
  }

  const Graph& graph_;
  Frame whole_;
  std::vector<bool> is_view_;
  std::set<ValueId> tensors_;
  std::map<ValueId, std::vector<ValueId>> reshards_of_;
  // For a phase and a value: the group that has it, and the axes along which it does.
  std::map<std::pair<size_t, ValueId>, std::pair<size_t, std::vector<int>>> group_of_;
  Segments result_;
};

}  // namespace

Segments segment(const Graph& graph) { return Segmenter(graph).run(); }

std::string to_string(const Segments& segments, const Graph& graph) {
  std::string text;
  for (const Phase& phase : segments.phases) {
    for (const std::vector<Root>& group : phase.groups) {
      const auto describe = [&](const Root& root) {
        return graph.label(root.value) + (root.reshard ? " for " + graph.label(*root.reshard) : "");
      };
      text += "group: " + join(group, ", ", describe) + "\n";
    }
    for (const ValueId reshard : phase.reshards) text += "reshard: " + graph.label(reshard) + "\n";
  }
  return text;
}

}  // namespace meshfuse
