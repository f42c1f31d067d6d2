// Lets the chunks of a large exchange run beside the steps on either side of it.
#include <algorithm>
#include <utility>

#include "ir/ops/reduce.h"
#include "sharding/localize.h"
#include "sharding/step_parts.h"

namespace meshfuse {
namespace {

using Chunks = std::vector<std::vector<Span>>;

bool is_call(const Work& work) { return std::holds_alternative<LocalCall>(work); }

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
  if (is_call(step)) return {step};
  std::vector<Work> works;
  const auto* compute = std::get_if<LocalCompute>(&step);
  for (size_t k = 0; compute != nullptr && k < compute->tasks.size(); ++k) {
    const Node& node = graph[compute->tasks[k].results[0].value];
    if (node.op->kind == OpKind::Update || sums_segments(node)) return {};
    works.emplace_back(LocalCompute{{compute->tasks[k]}, compute->stored});
  }
  return works;
}

// Makes one step again of the tasks that came from one.
void rejoin(const Work& work, Steps& list) {
  auto* const last = list.empty() ? nullptr : std::get_if<LocalCompute>(&list.back());
  if (last == nullptr) return list.push_back(work);
  last->tasks.push_back(std::get<LocalCompute>(work).tasks[0]);
}

void append(Steps& list, Steps more) { std::ranges::move(more, std::back_inserter(list)); }

// Whether some of the values are `known`, and all of those go by the same dimension.
bool keeps_step(const Needs& values, const Needs& known) {
  bool is_any_known = false;
  for (const auto& [value, dim] : values) {
    if (!known.contains(value)) continue;
    if (!dim || dim != known.at(value)) return false;
    is_any_known = true;
  }
  return is_any_known;
}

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
      const std::vector<Work> works = works_in(rest.back(), graph_);
      if (works.empty()) return;
      std::vector<Steps> parts(cut_.count);
      Steps left;
      for (const Work& work : works) {
        if (!take_consumer(work, parts)) rejoin(work, left);
      }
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
    std::vector<Steps> own;
    for (const std::vector<Span>& spans : chunks) {
      std::optional<Steps> steps = part_of(work, axis, spans, frame_);
      if (!steps) return false;
      own.push_back(std::move(*steps));
    }
    for (int64_t chunk = 0; chunk < cut_.count; ++chunk) {
      for (const Work& part : own[chunk]) rejoin(part, parts[chunk]);
    }
    return true;
  }

  // What a rank keeps of another move may be read where its source lies.
  Needs needs_for(const Work& work, std::optional<int> axis) const {
    Needs needs;
    for (const auto& [value, dim] : needs_of(work, axis, graph_)) {
      const bool is_other_move =
          graph_[value].op->kind == OpKind::Reshard && !reshards_.contains(value);
      is_other_move ? add_need_in_place(needs, value, dim, graph_) : add_need(needs, value, dim);
    }
    return needs;
  }

  // Memory that earlier steps may still need: an input's, or the scratch that peers see, which is
  // shared by phases.
  bool overwrites(const Work& work) const {
    const auto is_in_use = [&](const Piece& piece) {
      const size_t output = piece.buffer - graph_.inputs.size();
      return program_.buffers[piece.buffer].exposed_at ||
             (output < graph_.outputs.size() && graph_.outputs[output].into);
    };
    if (const auto* call = std::get_if<LocalCall>(&work)) return is_in_use(call->result);
    return std::ranges::any_of(
        std::get<LocalCompute>(work).tasks[0].results,
        [&](const Task::Result& result) { return std::ranges::any_of(result.storage, is_in_use); });
  }

  bool take_consumer(const Work& work, std::vector<Steps>& parts) {
    for (int axis = 0; axis < axis_count(work) && !overwrites(work); ++axis) {
      const Needs needs = needs_for(work, axis);
      if (!keeps_step(needs, arriving_) || !cut(work, axis, received_, parts)) continue;
      for (const auto& [value, dim] : needs) {
        if (!arriving_.contains(value)) needed_[value].reset();
      }
      for (const auto& [value, dim] : results_of(work, axis))
        arriving_[value] = is_call(work) ? std::nullopt : dim;
      return true;
    }
    return false;
  }

  // What cannot be cut is all done before the first chunk.
  bool take_producer(const Work& work, std::vector<Steps>& parts, Needs& needs) const {
    std::optional<int> found;
    for (int axis = 0; axis < axis_count(work) && !found; ++axis) {
      if (keeps_step(results_of(work, axis), needed_) && cut(work, axis, sent_, parts))
        found = axis;
    }
    if (!found) rejoin(work, parts[0]);
    for (const auto& [value, dim] : needs_for(work, is_call(work) ? std::nullopt : found))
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
