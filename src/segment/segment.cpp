#include "segment/segment.h"

#include <algorithm>
#include <tuple>

#include "access/matrices.h"
#include "access/row_shape.h"
#include "base/text.h"
#include "ir/layout.h"
#include "ir/ops/reduce.h"
#include "segment/grouping.h"

namespace meshfuse {
namespace {

// A kernel with a longer chain of ops than this is bound by its arithmetic, so a pass through
// memory costs it little. The limit also keeps tracing linear.
constexpr int kLongestChain = 256;
constexpr int kChainOfReduction = 32;
// So many ops hide behind a pass through memory. Each further one costs about half a byte.
constexpr int kFreeChain = 16;
// Past this many, which values a value is computed from is no longer tracked.
constexpr size_t kMostSources = 16;

constexpr const char* kRoundsOnce = "several kernels need it, and each would round it otherwise";

bool rounds_by_order(const Node& node) {
  return node.op->kind == OpKind::Reduce && is_floating(node.type) &&
         (node.op->name == "sum" || node.op->name == "prod");
}

// What keeps a reduction to one kernel: being stored for later phases, or being read by all users.
enum class Remedy { Store, Cut };
using Remedies = std::map<ValueId, Remedy>;
// A phase, a group in it, and the reshard if the kernel is that one's alone.
using KernelId = std::tuple<size_t, std::optional<size_t>, std::optional<ValueId>>;

class Segmenter {
 public:
  Segmenter(const Graph& graph, const RootTracer& tracer, const GpuProperties& gpu,
            const Remedies& remedies)
      : graph_(graph), tracer_(tracer), grouping_(graph, gpu), phase_(graph.size()) {
    for (const auto& [id, remedy] : remedies) {
      if (remedy == Remedy::Cut) cut(id, kRoundsOnce);
      if (remedy == Remedy::Store) to_store_.insert(tracer.epilogue_of(id));
    }
    for (const Output& output : graph.outputs) tensors_.insert(output.value);
    const std::vector<bool> live = graph.live();
    for (ValueId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (is_library_call(node) && live[id]) cut(id, "a library computes it");
      if (node.op->kind == OpKind::Update && live[id]) {
        cut(id, "it is updated in memory");
        if (!is_always_read(node.operands[0], id))
          cut(node.operands[0], "an update starts from it");
      }
      elements_.push_back(product(largest_share(node)));
      if (node.op->kind == OpKind::Reshard) reshards_of_[node.operands[0]].push_back(id);
      if (node.cut && node.op->kind != OpKind::Input) cut(id, "the program cuts there");
    }
    cut_what_libraries_share(live);
  }

  Segments run() {
    cut_long_chains();
    trace_new_roots();
    store_what_is_dear_to_repeat();
    trace_new_roots();
    keep_fields_in_step();
    std::map<size_t, std::vector<ValueId>> by_phase;
    for (const auto& entry : traces_) by_phase[phase_[entry.first]].push_back(entry.first);
    result_.reads.resize(graph_.size());
    for (const auto& [number, roots] : by_phase) {
      Phase& phase = result_.phases.emplace_back();
      for (const ValueId root : roots) {
        RootTrace trace = last_trace(root);
        if (comes_first(graph_[root])) {
          phase.products.push_back(root);
          note(trace, std::nullopt);
          trace.reads = {root};
        } else if (tensors_.contains(root)) {
          note(trace, grouping_.add(trace, std::nullopt));
        }
        for (const ValueId reshard : reshards_of_[root]) {
          note(trace, grouping_.add(trace, reshard), reshard);
          phase.reshards.push_back(reshard);
        }
      }
      phase.groups = grouping_.take();
    }
    return std::move(result_);
  }

  // The sums and products that it has left to several kernels, whose orders of terms may differ.
  std::vector<ValueId> repeated_reductions() const {
    std::vector<ValueId> repeated(reduced_over_axes_.begin(), reduced_over_axes_.end());
    std::erase_if(repeated, [&](ValueId id) { return kernels_.at(id).size() == 1; });
    return repeated;
  }

 private:
  // The kernels that a root's trace becomes. Messages that hold only part of a share get their own,
  // and those for a preimage may hold a row twice.
  std::set<KernelId> kernels_for(std::optional<size_t> group,
                                 std::optional<ValueId> reshard) const {
    const KernelId shared = {result_.phases.size(), group, std::nullopt};
    if (!reshard) return {shared};
    const KernelId own = {result_.phases.size(), group, reshard};
    if (graph_[*reshard].layout.preimage) return {shared, own};
    const Layout& from = graph_[graph_[*reshard].operands[0]].layout;
    return {from.mesh && replicas_of(from) == 1 ? shared : own};
  }

  void note(const RootTrace& trace, std::optional<size_t> group,
            std::optional<ValueId> reshard = {}) {
    for (const ValueId value : trace.computes) {
      if (!rounds_by_order(graph_[value])) continue;
      kernels_[value].merge(kernels_for(group, reshard));
      if (trace.group.reductions.operand_axes.contains(value)) reduced_over_axes_.insert(value);
    }
    for (const ValueId value : trace.reads) {
      result_.reads[value].push_back(
          {result_.phases.size() - 1, group.value_or(0),
           group && (trace.footprint.contains(value) || trace.group.axes.empty())});
    }
  }

  // Every user of a cut value reads it. Those of a value that is only stored may still compute it.
  void cut(ValueId id, std::string reason) {
    store(id, std::move(reason));
    boundaries_.insert(id);
  }

  void store(ValueId id, std::string reason) {
    result_.cuts.emplace(id, std::move(reason));
    tensors_.insert(id);
  }

  bool is_always_read(ValueId id, ValueId root) const {
    const OpKind kind = graph_[id].op->kind;
    return kind == OpKind::Input || kind == OpKind::Reshard ||
           (id != root && boundaries_.contains(id));
  }

  // The first phase that can read a value which is in memory.
  size_t ready(ValueId id) const {
    const Node& node = graph_[id];
    if (node.op->kind == OpKind::Input) return 0;
    return phase_[node.op->kind == OpKind::Reshard ? node.operands[0] : id] + 1;
  }

  // A library reads views in place, so several arrangements of one value take one tensor.
  void cut_what_libraries_share(const std::vector<bool>& live) {
    std::map<ValueId, std::set<ValueId>> views;
    for (ValueId id = 0; id < graph_.size(); ++id) {
      if (!live[id] || !is_library_call(graph_[id])) continue;
      for (const ValueId operand : graph_[id].operands) {
        ValueId base = operand;
        while (!boundaries_.contains(base) && is_view_op(graph_[base], graph_) &&
               elements_[base] == elements_[graph_[base].operands[0]] &&
               graph_[graph_[base].operands[0]].layout.mesh)
          base = graph_[base].operands[0];
        views[base].insert(operand);
      }
    }
    for (const auto& [base, operands] : views) {
      if (operands.size() > 1 && !is_always_read(base, graph_.size()))
        cut(base, "a library reads it");
    }
  }

  // A chain is best cut where it forks at full size: other cuts leave a path around them.
  void cut_long_chains() {
    std::vector<int> users(graph_.size());
    for (const Node& node : graph_.nodes) {
      for (const ValueId operand : std::set(node.operands.begin(), node.operands.end()))
        ++users[operand];
    }
    struct Chain {
      int length = 0;
      int64_t largest = 0;
      bool is_within_part = false;
    };
    std::vector<Chain> chains(graph_.size());
    for (ValueId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      Chain& chain = chains[id];
      for (const ValueId operand : node.operands) {
        const Chain& before = is_always_read(operand, id) ? Chain() : chains[operand];
        chain = {std::max(chain.length, before.length), std::max(chain.largest, before.largest),
                 chain.is_within_part || before.is_within_part};
      }
      chain = {chain.length + (reduces(node) || reshards_of_.contains(id) ? kChainOfReduction : 1),
               std::max(chain.largest, elements_[id]),
               node.op->kind == OpKind::OwnPart || (chain.is_within_part && !reduces(node))};
      if (node.op->kind == OpKind::ReduceParts) chain = {};
      const bool suits = users[id] > 1 && elements_[id] == chain.largest;
      if (chain.length > (suits ? 1 : 2) * kLongestChain && !chain.is_within_part)
        cut(id, "the chain of ops that leads to it is long");
    }
  }

  void trace_new_roots() {
    // From the last value back, because tracing a root can store an earlier value.
    for (ValueId id = graph_.size(); id-- > 0;) {
      if ((!tensors_.contains(id) && !reshards_of_.contains(id)) || traces_.contains(id)) continue;
      const RootTrace& trace = traces_[id] =
          tracer_.trace(id, [&](ValueId value) { return is_always_read(value, id); });
      for (const auto& [value, reason] : trace.cuts) store(value, reason);
    }
    settle_phases();
  }

  // Puts off each root until what it reads is there.
  void settle_phases() {
    // For each value, the phase after the last that has read it so far.
    std::map<ValueId, size_t> unread;
    for (const auto& [root, trace] : traces_) {
      size_t phase = phase_[root];
      for (const ValueId value : trace.reads) phase = std::max(phase, ready(value));
      // An update can be in place if it comes after the others that read what it starts from.
      if (graph_[root].op->kind == OpKind::Update)
        phase = std::max({phase, size_t{1}, unread[graph_[root].operands[0]]});
      for (const ValueId value : trace.computes) {
        if (tensors_.contains(value)) phase = std::max(phase, phase_[value]);
      }
      phase_[root] = phase;
      for (const ValueId value : trace.reads) unread[value] = std::max(unread[value], phase + 1);
    }
  }

  // Moves between the same layouts can share an exchange if they are in one phase. Those with
  // equally many before them need nothing from each other, so in a program of transforms the first
  // waits.
  void keep_fields_in_step() {
    constexpr size_t kMostAligned = 256;
    if (std::ranges::none_of(graph_.nodes,
                             [](const Node& node) { return node.op->kind == OpKind::Transform; }))
      return;
    std::vector<int> depths(graph_.size());
    std::map<std::pair<int, std::string>, std::vector<ValueId>> alike;
    for (ValueId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      for (const ValueId operand : node.operands)
        depths[id] = std::max(depths[id], depths[operand]);
      if (node.op->kind != OpKind::Reshard) continue;
      const std::string layouts = ownership_of(graph_[node.operands[0]].layout).to_string() +
                                  ownership_of(node.layout).to_string();
      alike[{++depths[id], layouts}].push_back(node.operands[0]);
    }
    for (size_t aligned = 0; const auto& [kind, sources] : alike) {
      const auto phase_of = [&](ValueId id) { return phase_[id]; };
      const auto [first, last] = std::ranges::minmax(sources, {}, phase_of);
      if (phase_[first] == phase_[last] || aligned++ >= kMostAligned) continue;
      for (const size_t latest = phase_[last]; const ValueId source : sources) {
        if (graph_[source].op->kind != OpKind::Input && graph_[source].op->kind != OpKind::Reshard)
          phase_[source] = latest;
      }
      settle_phases();
    }
  }

  // Where several phases compute a value, the first also stores it if that costs less than reading
  // again what it comes from and computing it. A long chain of ops counts as bytes.
  void store_what_is_dear_to_repeat() {
    std::vector<std::set<size_t>> phases(graph_.size());
    for (const auto& [root, trace] : traces_) {
      for (const ValueId value : trace.computes) phases[value].insert(phase_[root]);
    }
    // Of a chain that the same phases compute, only the end is worth storing.
    std::vector<bool> is_end(graph_.size());
    for (ValueId id = 0; id < graph_.size(); ++id) {
      for (const ValueId operand : graph_[id].operands)
        is_end[operand] = is_end[operand] || phases[operand] != phases[id];
    }
    // For each value, the elements that it reads of each stored one.
    std::vector<std::map<ValueId, int64_t>> sources(graph_.size());
    std::vector<int> chain(graph_.size());
    for (ValueId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      const bool picks = node.op->kind == OpKind::Resize || node.op->kind == OpKind::Lookup;
      int64_t read = 0;
      for (const ValueId operand : node.operands) {
        chain[id] = std::max(chain[id], chain[operand] + (is_view_op(node, graph_) ? 0 : 1));
        for (const auto& [source, elements] : sources[operand]) {
          const int64_t taken = picks ? std::min(elements, elements_[id]) : elements;
          if (sources[id].size() < kMostSources && sources[id].emplace(source, taken).second)
            read += taken * size_of(graph_[source].type);
        }
      }
      read += std::max(chain[id] - kFreeChain, 0) * elements_[id] / 2;
      const auto count = static_cast<double>(phases[id].size());
      const int64_t own = elements_[id] * size_of(node.type);
      const bool is_dear =
          is_end[id] && node.op->kind != OpKind::OwnPart &&
          (count - 1) * static_cast<double>(read) > count * static_cast<double>(own);
      if (count > 1 && !tensors_.contains(id) && (is_dear || to_store_.contains(id))) {
        const std::string cost =
            formatted("{} kernels need it, and computing it costs as much as {} bytes for its {}",
                      phases[id].size(), read, own);
        store(id, is_dear ? cost : kRoundsOnce);
        phase_[id] = *phases[id].begin();
      }
      if (!tensors_.contains(id) && !is_always_read(id, id)) continue;
      sources[id] = {{id, elements_[id]}};
      chain[id] = 0;
    }
  }

  // The root's trace, given all that earlier phases store.
  RootTrace last_trace(ValueId root) const {
    const auto is_stored = [&](ValueId value) {
      return is_always_read(value, root) ||
             (tensors_.contains(value) && ready(value) <= phase_[root]);
    };
    const RootTrace& first = traces_.at(root);
    if (std::ranges::none_of(first.computes, is_stored)) return first;
    RootTrace trace = tracer_.trace(root, is_stored);
    MF_ASSERT(trace.cuts.empty());
    return trace;
  }

  const Graph& graph_;
  const RootTracer& tracer_;
  Grouping grouping_;
  // In the largest share of each value.
  std::vector<int64_t> elements_;
  std::set<ValueId> tensors_, boundaries_, to_store_, reduced_over_axes_;
  // For each reduction, the kernels that compute it.
  std::map<ValueId, std::set<KernelId>> kernels_;
  std::map<ValueId, std::vector<ValueId>> reshards_of_;
  std::map<ValueId, RootTrace> traces_;
  // For each root.
  std::vector<size_t> phase_;
  Segments result_;
};

}  // namespace

Segments segment(const Graph& graph, const GpuProperties& gpu) {
  const RootTracer tracer(graph);
  for (Remedies remedies;;) {
    Segmenter segmenter(graph, tracer, gpu, remedies);
    Segments segments = segmenter.run();
    const Remedies tried = remedies;
    for (const ValueId id : segmenter.repeated_reductions())
      remedies[id] = tried.contains(id) ? Remedy::Cut : Remedy::Store;
    if (remedies == tried) return segments;
  }
}

std::string to_string(const Segments& segments, const Graph& graph) {
  std::string text;
  for (const Phase& phase : segments.phases) {
    for (const ValueId product : phase.products) text += "product: " + graph.label(product) + "\n";
    for (const RootGroup& group : phase.groups) {
      const auto describe = [&](const Root& root) {
        return graph.label(root.value) + (root.reshard ? " for " + graph.label(*root.reshard) : "");
      };
      text += "group: " + join(group.roots, ", ", describe) + "\n";
    }
    for (const ValueId reshard : phase.reshards) text += "reshard: " + graph.label(reshard) + "\n";
  }
  return text;
}

}  // namespace meshfuse
