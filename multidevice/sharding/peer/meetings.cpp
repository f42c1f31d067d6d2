#include "sharding/peer/meetings.h"

#include <algorithm>

#include "access/row_shape.h"
#include "base/host.h"
#include "base/lifetimes.h"
#include "ir/ops/op.h"
#include "kernel/meeting.h"
#include "reshard/reduction.h"
#include "sharding/peer/direct.h"

namespace meshfuse {
namespace {

Layout as_shown(const Node& node) {
  Layout layout;
  std::tie(layout.order, layout.halo, layout.padding) =
      std::tie(node.layout.order, node.layout.halo, node.layout.padding);
  return layout;
}

class MeetingPlanner {
 public:
  MeetingPlanner(const Graph& graph, const Segments& segments, const std::set<ValueId>& hidden)
      : graph_(graph), segments_(segments), hidden_(hidden), last_phase_(graph.size()) {
    for (const Output& output : graph.outputs) outputs_.insert(output.value);
    result_.during.resize(segments.phases.size());
    result_.after.resize(segments.phases.size());
  }

  void add(ValueId reshard, size_t phase) {
    const Node& source = graph_[graph_[reshard].operands[0]];
    Window window = {reshard, resolves(source.layout, graph_[reshard].layout), source_of(reshard)};
    const std::optional<size_t> reader = only_reader(reshard);
    const bool can_pull = reader && !fills_halo(graph_[reshard].layout) &&
                          result_.during[*reader].size() < kMostWindows;
    // A move is loaded only where storing it would take a pass more, or break sectors.
    if (can_pull && window.source && graph_[window.source->tensor].layout.strides.empty() &&
        (!outputs_.contains(reshard) ||
         ((hidden_.contains(reshard) || shares_sectors(reshard, graph_)) &&
          !hidden_.contains(window.source->tensor))))
      window.is_pulled = true;
    if (!window.is_pulled && result_.during[phase].size() < kMostWindows)
      return result_.during[phase].push_back(window);
    window.is_pulled = true;
    (can_pull ? result_.during[*reader] : result_.after[phase]).push_back(window);
  }

  Meetings finish() {
    note_lifetimes();
    std::vector<Lifetime> lifetimes;
    std::vector<std::pair<int64_t*, size_t>> offsets;
    std::map<ValueId, size_t> of_cuts;
    for (size_t phase = 0; phase < segments_.phases.size(); ++phase) {
      for (std::vector<Window>* windows : {&result_.during[phase], &result_.after[phase]}) {
        for (Window& window : *windows) {
          const ValueId value = shown_value(window, graph_);
          Lifetime lifetime = {bytes_of(value), first_phase_.at(window.reshard),
                               window.is_pulled ? phase : last_phase_[value]};
          size_t position = lifetimes.size();
          if (window.is_pulled && window.source && is_scratch(value)) {
            lifetime = {lifetime.bytes, first_phase_.at(value), last_phase_[value]};
            position = of_cuts.try_emplace(value, position).first->second;
          }
          if (position == lifetimes.size()) lifetimes.push_back(lifetime);
          offsets.emplace_back(&window.offset, position);
        }
      }
    }
    const Placed placed = place_by_lifetime(lifetimes);
    for (const auto& [offset, position] : offsets) *offset = placed.offsets[position];
    for (const auto& [cut, position] : of_cuts) result_.cuts[cut] = placed.offsets[position];
    result_.scratch_bytes = placed.bytes;
    return std::move(result_);
  }

 private:
  bool is_scratch(ValueId value) const {
    return segments_.cuts.contains(value) && !outputs_.contains(value);
  }

  std::optional<TensorView> source_of(ValueId reshard) const {
    return view_of(graph_[reshard].operands[0], graph_, [&](ValueId value) {
      return graph_[value].op->kind == OpKind::Input || outputs_.contains(value) ||
             segments_.cuts.contains(value);
    });
  }

  // The phase of the one kernel that reads it as it arrives, if that needs each element once.
  std::optional<size_t> only_reader(ValueId reshard) const {
    std::vector<Read> reads = segments_.reads[reshard];
    if (reads.empty() || graph_[reshard].cut) return std::nullopt;
    const Read first = reads[0];
    if (outputs_.contains(reshard) || segments_.cuts.contains(reshard))
      std::erase_if(reads, [&](const Read& read) { return read.phase > first.phase; });
    const auto is_alike = [&](const Read& read) {
      return read.spans_group && read.phase == first.phase && read.group == first.group;
    };
    return std::ranges::all_of(reads, is_alike) ? std::optional(first.phase) : std::nullopt;
  }

  // What a rank keeps of a reshard may be read where its source lies.
  void note_lifetimes() {
    for (size_t number = 0; number < segments_.phases.size(); ++number) {
      const Phase& phase = segments_.phases[number];
      const auto note = [&](ValueId value) { first_phase_[value] = last_phase_[value] = number; };
      std::ranges::for_each(phase.products, note);
      for (const RootGroup& group : phase.groups) {
        for (const Root& root : group.roots) {
          if (!first_phase_.contains(root.value)) note(root.value);
        }
      }
      std::ranges::for_each(phase.reshards, note);
    }
    for (ValueId id = graph_.size(); id-- > 0;) {
      for (const Read& read : segments_.reads[id])
        last_phase_[id] = std::max(last_phase_[id], read.phase);
      if (graph_[id].op->kind != OpKind::Reshard) continue;
      if (const std::optional<TensorView> source = source_of(id))
        last_phase_[source->tensor] = std::max(last_phase_[source->tensor], last_phase_[id]);
    }
  }

  int64_t bytes_of(ValueId value) const {
    const Node& node = graph_[value];
    const LocalShape share = largest_share(node);
    const int64_t elements = allocation_of(as_shown(node), {share.begin(), share.end()}).elements;
    return elements * size_of(node.type) + (node.layout.halo.empty() ? 0 : 2 * kBufferAlignment);
  }

  const Graph& graph_;
  const Segments& segments_;
  const std::set<ValueId>& hidden_;
  std::set<ValueId> outputs_;
  std::map<ValueId, size_t> first_phase_;
  std::vector<size_t> last_phase_;
  Meetings result_;
};

}  // namespace

Meetings plan_meetings(const Graph& graph, const Segments& segments, const Machine& machine,
                       const std::set<ValueId>& hidden) {
  MeetingPlanner planner(graph, segments, hidden);
  for (size_t phase = 0; phase < segments.phases.size(); ++phase) {
    for (const ValueId reshard : segments.phases[phase].reshards) {
      if (is_direct(reshard, graph, machine)) planner.add(reshard, phase);
    }
  }
  return planner.finish();
}

ValueId shown_value(const Window& window, const Graph& graph) {
  if (!window.is_pulled) return window.reshard;
  return window.source ? window.source->tensor : graph[window.reshard].operands[0];
}

Piece exposed_piece(const Frame& frame, ValueId value, BufferId buffer) {
  const Node& node = frame.graph()[value];
  const auto [strides, offset, elements] = frame.allocation(value, as_shown(node));
  const int64_t base = offset % (kSectorBytes / size_of(node.type)) - frame.lead(value, strides);
  return whole_piece(buffer, {base, true}, frame.extents(value), strides);
}

}  // namespace meshfuse
