#include "sharding/overlap.h"

#include <algorithm>
#include <utility>

#include "access/row_shape.h"
#include "ir/ops/reduce.h"
#include "ir/sizes.h"
#include "sharding/cost.h"
#include "sharding/step_parts.h"

namespace meshfuse {
namespace {

using Steps = Work::Steps;
using Chunks = std::vector<std::vector<Span>>;

constexpr int64_t kMostOverlappingChunks = 16;
// How far from a reshard a library call is looked for.
constexpr ValueId kMostOpsPassed = 32;

// Whether a library call just before the reshard, and one just after, can be cut along a dimension.
int calls_cut_along(int dim, ValueId reshard, const Graph& graph) {
  const ValueId source = graph[reshard].operands[0];
  Stored calls = {{reshard, {}}};
  for (ValueId id = std::max(source - kMostOpsPassed, 0); id <= source; ++id) {
    if (is_library_call(graph[id]) || graph[id].op->kind == OpKind::Reshard) calls[id];
  }
  const auto is_cut = [&](const auto& need) {
    const Node& node = graph[need.first];
    return need.second && is_library_call(node) && node.op->factors != nullptr &&
           std::ranges::any_of(sequence(node.operands.size()), [&](int k) {
             return std::ranges::count(node.op->factors(node, graph, k), need.second) > 0;
           });
  };
  const int before = std::ranges::any_of(needs_of(source, dim, calls, graph), is_cut) ? 1 : 0;
  for (ValueId id = reshard + 1; id < std::min(graph.size(), reshard + kMostOpsPassed); ++id) {
    if (!is_library_call(graph[id]) && graph[id].op->kind != OpKind::Reshard) continue;
    for (int own = 0; own < std::ssize(graph[id].shape) && is_library_call(graph[id]); ++own) {
      if (needs_of(id, own, calls, graph)[reshard] == dim) return before + 1;
    }
    calls[id];
  }
  return before;
}

// One end's local indices in each chunk.
Chunks chunks_at(const Layout& own, const Layout& other, bool sends, int64_t extent, Chunk cut,
                 int rank) {
  Chunks chunks(cut.count);
  const std::optional<std::vector<int>> place = own.mesh->coordinates_of(rank);
  if (!place) return chunks;
  for (const auto& [peer, indices] : overlaps_along(*cut.dim, extent, own, *place, other, sends)) {
    const Overlap common = {{indices}, {}};
    for (int64_t chunk = 0; chunk < cut.count; ++chunk) {
      const Overlap part = common.within(common.chunk({0}, {chunk, cut.count}));
      for (const SpanPair& pair : part.dims[0])
        chunks[chunk].push_back(sends ? pair.from : pair.to);
    }
  }
  return chunks;
}

// The tasks of a step, or its call. None for one that must keep its place among the others.
std::vector<Work> works_in(const LocalProgram::Step& step, const Graph& graph) {
  if (const auto* call = std::get_if<LocalCall>(&step)) return {Work(*call)};
  std::vector<Work> works;
  const auto* compute = std::get_if<LocalCompute>(&step);
  for (size_t k = 0; compute != nullptr && k < compute->tasks.size(); ++k) {
    const Node& node = graph[compute->tasks[k].results[0].value];
    if (node.op->kind == OpKind::Update || sums_segments(node)) return {};
    works.emplace_back(compute->tasks[k], compute->stored);
  }
  return works;
}

// Joins tasks to the last step where they came from one.
void add_steps(Steps steps, bool joins, Steps& list) {
  for (LocalProgram::Step& step : steps) {
    auto* const last = joins && !list.empty() ? std::get_if<LocalCompute>(&list.back()) : nullptr;
    if (last == nullptr) {
      list.push_back(std::move(step));
    } else {
      last->tasks.push_back(std::get<LocalCompute>(step).tasks[0]);
    }
  }
}

void append(Steps& list, Steps more) { add_steps(std::move(more), /*joins=*/false, list); }

// One exchange with its neighbours.
class Pipeline {
 public:
  Pipeline(const LocalProgram& program, const Frame& frame, Chunk cut)
      : program_(program),
        frame_(frame),
        graph_(frame.graph()),
        cut_(cut),
        before_(cut.count),
        exchanges_(cut.count),
        after_(cut.count) {}

  // Takes the exchange's steps from the end of `rest`, which is in reverse order.
  void take_exchanges(Steps& rest, int rank) {
    for (int64_t chunk = 0; !rest.empty(); rest.pop_back()) {
      if (const auto* exchange = std::get_if<LocalExchange>(&rest.back())) {
        if (!exchange->chunk ||
            (!reshards_.empty() && !exchange->continues && exchange->chunk->index == 0))
          break;
        chunk = exchange->chunk->index;
        for (const LocalExchange::Part& part : exchange->parts) {
          reshards_.insert(part.reshard);
          arriving_[part.reshard] = cut_.dim;
          add_need_in_place(needed_, graph_[part.reshard].operands[0], cut_.dim, graph_);
        }
      } else if (!std::holds_alternative<LocalCombination>(rest.back())) {
        break;
      }
      exchanges_[chunk].push_back(std::move(rest.back()));
    }
    const Node& target = graph_[*reshards_.begin()];
    const Layout& source = graph_[target.operands[0]].layout;
    const int64_t extent = target.shape[*cut_.dim].value();
    sent_ = chunks_at(source, target.layout, /*sends=*/true, extent, cut_, rank);
    received_ = chunks_at(target.layout, source, /*sends=*/false, extent, cut_, rank);
  }

  void take_consumers(Steps& rest) {
    while (!rest.empty()) {
      const LocalProgram::Step step = rest.back();
      std::vector<Steps> parts(cut_.count);
      Steps left;
      const std::vector<Work> works = works_in(step, graph_);
      for (const Work& work : works) {
        if (!take_consumer(work, parts)) add_steps({work.whole()}, /*joins=*/true, left);
      }
      if (works.empty()) return;
      for (int64_t chunk = 0; chunk < cut_.count; ++chunk)
        append(after_[chunk], std::move(parts[chunk]));
      rest.pop_back();
      if (!left.empty()) return append(rest, std::move(left));
    }
  }

  // From the end of `done`, past `first`.
  void take_producers(Steps& done, size_t first) {
    for (; done.size() > first; done.pop_back()) {
      std::vector<Steps> parts(cut_.count);
      Needs needs;
      bool is_cut = false;
      for (const Work& work : works_in(done.back(), graph_))
        is_cut = take_producer(work, parts, needs) || is_cut;
      if (!is_cut) return;
      for (const auto& [value, dim] : needs) add_need(needed_, value, dim);
      for (int64_t chunk = 0; chunk < cut_.count; ++chunk)
        before_[chunk].insert(before_[chunk].begin(), parts[chunk].begin(), parts[chunk].end());
    }
  }

  // A chunk's exchange runs beside the work on the chunks before and after it.
  void add_to(Steps& steps) {
    for (int64_t chunk = 0; chunk <= cut_.count; ++chunk) {
      if (chunk < cut_.count) {
        append(steps, std::move(before_[chunk]));
        steps.emplace_back(StreamStep::Mark);
      }
      if (chunk == 0) continue;
      steps.emplace_back(StreamStep::Fork);
      append(steps, std::move(exchanges_[chunk - 1]));
      steps.emplace_back(StreamStep::Join);
      append(steps, std::move(after_[chunk - 1]));
    }
  }

 private:
  bool cut(const Work& work, int axis, const Chunks& chunks, std::vector<Steps>& parts) const {
    std::optional<std::vector<Steps>> own = work.cut(axis, chunks, frame_);
    for (int64_t chunk = 0; own && chunk < cut_.count; ++chunk)
      add_steps(std::move((*own)[chunk]), /*joins=*/!work.is_call(), parts[chunk]);
    return own.has_value();
  }

  // What a rank keeps of another move may be read where its source lies.
  Needs needs_for(const Work& work, std::optional<int> axis) const {
    Needs needs;
    for (const auto& [value, dim] : work.needs(axis, graph_)) {
      const bool is_other_move =
          graph_[value].op->kind == OpKind::Reshard && !reshards_.contains(value);
      is_other_move ? add_need_in_place(needs, value, dim, graph_) : add_need(needs, value, dim);
    }
    return needs;
  }

  // Memory that earlier steps may still need: an input's, or the scratch that peers see, which is
  // shared by phases.
  bool overwrites(const LocalProgram::Step& step) const {
    const auto is_in_use = [&](const Piece& piece) {
      const size_t output = piece.buffer - graph_.inputs.size();
      return program_.buffers[piece.buffer].exposed_at ||
             (output < graph_.outputs.size() && graph_.outputs[output].into);
    };
    if (const auto* call = std::get_if<LocalCall>(&step)) return is_in_use(call->result);
    return std::ranges::any_of(
        std::get<LocalCompute>(step).tasks[0].results,
        [&](const Task::Result& result) { return std::ranges::any_of(result.storage, is_in_use); });
  }

  bool take_consumer(const Work& work, std::vector<Steps>& parts) {
    for (int axis = 0; axis < work.axes() && !overwrites(work.whole()); ++axis) {
      const Needs needs = needs_for(work, axis);
      const auto is_arriving = [&](const auto& need) { return arriving_.contains(need.first); };
      const auto clashes = [&](const auto& need) {
        return is_arriving(need) && (!need.second || need.second != arriving_.at(need.first));
      };
      if (std::ranges::none_of(needs, is_arriving) || std::ranges::any_of(needs, clashes) ||
          !cut(work, axis, received_, parts))
        continue;
      for (const auto& need : needs) {
        if (!is_arriving(need)) needed_[need.first].reset();
      }
      for (const auto& [value, dim] : work.results(axis))
        arriving_[value] = work.is_call() ? std::nullopt : dim;
      return true;
    }
    return false;
  }

  // What cannot be cut is all done before the first chunk.
  bool take_producer(const Work& work, std::vector<Steps>& parts, Needs& needs) const {
    std::optional<int> found;
    for (int axis = 0; axis < work.axes() && !found; ++axis) {
      const Needs results = work.results(axis);
      const auto is_needed = [&](const auto& result) { return needed_.contains(result.first); };
      const auto clashes = [&](const auto& result) {
        return is_needed(result) && (!result.second || result.second != needed_.at(result.first));
      };
      if (std::ranges::any_of(results, is_needed) && std::ranges::none_of(results, clashes) &&
          cut(work, axis, sent_, parts))
        found = axis;
    }
    if (!found) add_steps({work.whole()}, /*joins=*/true, parts[0]);
    for (const auto& [value, dim] : needs_for(work, work.is_call() ? std::nullopt : found))
      add_need(needs, value, dim);
    return found.has_value();
  }

  const LocalProgram& program_;
  const Frame& frame_;
  const Graph& graph_;
  Chunk cut_;
  Chunks sent_, received_;
  std::set<ValueId> reshards_;
  // The values that come chunk by chunk after the exchange, and those that are needed before it.
  Needs arriving_, needed_;
  std::vector<Steps> before_, exchanges_, after_;
};

}  // namespace

Chunk overlapping_chunks(ValueId reshard, const Graph& graph, const Machine& machine) {
  const Node& target = graph[reshard];
  const Node& source = graph[target.operands[0]];
  if (machine.overlap_bytes <= 0 || target.layout.preimage) return {};
  const double bytes = elements_received(source.layout, target.layout, values_of(target.shape)) *
                       size_of(target.type);
  const auto wanted = static_cast<int64_t>(std::min<double>(
      std::ceil(bytes / static_cast<double>(machine.overlap_bytes)), kMostOverlappingChunks));
  Chunk best;
  std::tuple<bool, int, bool> most;
  for (const int dim : allocation_order(target.layout, target.shape.size())) {
    const int64_t count =
        std::min({wanted, largest_share(source)[dim], largest_share(target)[dim]});
    if (count < 2) continue;
    // A dimension that stays as it is split has one run in each chunk.
    const std::tuple merit(count == wanted, calls_cut_along(dim, reshard, graph),
                           *source.layout.mesh == *target.layout.mesh &&
                               !target.layout.splits[dim].empty() &&
                               source.layout.splits[dim] == target.layout.splits[dim]);
    if (!best.dim || merit > most) std::tie(best, most) = std::pair(Chunk{0, count, dim}, merit);
  }
  return best;
}

void overlap_exchanges(LocalProgram& program, const Frame& frame, int rank) {
  Steps rest = std::exchange(program.steps, {});
  std::ranges::reverse(rest);
  for (size_t settled = 0; !rest.empty();) {
    const auto* exchange = std::get_if<LocalExchange>(&rest.back());
    if (exchange == nullptr || !exchange->chunk) {
      program.steps.push_back(std::move(rest.back()));
      rest.pop_back();
      continue;
    }
    Pipeline pipeline(program, frame, *exchange->chunk);
    pipeline.take_exchanges(rest, rank);
    pipeline.take_consumers(rest);
    pipeline.take_producers(program.steps, settled);
    pipeline.add_to(program.steps);
    settled = program.steps.size();
  }
}

}  // namespace meshfuse
