#include <algorithm>

#include "runtime/rank_passes.h"
#include "sharding/overwrites.h"
#include "sharding/peer/direct.h"

namespace meshfuse {
namespace {

bool uses(const Access& access, BufferId buffer) { return contains(access.buffers, buffer); }

bool overwrites_as_it_reads(const Body& body, const Schedule& schedule, BufferId input,
                            BufferId output) {
  const auto store = std::ranges::find_if(
      body.accesses, [&](const Access& access) { return access.is_store && uses(access, output); });
  const auto computes = [&](const Stage& stage) { return !stage.copies(body); };
  // Each stage that stores may draw the edges between blocks elsewhere.
  const bool has_several_tilings = std::ranges::count_if(schedule.stages, computes) > 1;
  const bool passes_again = body.reduces(Role::Along) &&
                            !schedule.stages.back().loop.count(Binding::Serial, Role::Along).is(1);
  for (const int id : sequence(body.accesses.size())) {
    const Access& load = body.accesses[id];
    if (!uses(load, input)) continue;
    const auto is_spanned = [&](const Body::Axis& axis) {
      return load.address.depends_on(axis.variable);
    };
    const bool is_kept = contains(schedule.stages[0].accesses, id);
    if (store == body.accesses.end() || body.scatters || body.sums_segments ||
        load.buffers.size() + store->buffers.size() > 2 || !(load.address - store->address).is(0) ||
        !std::ranges::all_of(body.axes, is_spanned) || (passes_again && !is_kept) ||
        has_several_tilings)
      return false;
  }
  return true;
}

}  // namespace

void note_safe_pairs(const std::vector<Section>& sections, const Graph& graph,
                     const std::vector<View>& views, const std::vector<LocalBuffer>& buffers,
                     KernelStep& kernel) {
  const auto consider = [&](BufferId read, BufferId written) {
    const auto is_safe = [&](const Section& section) {
      return overwrites_as_it_reads(*section.body, section.schedule, read, written);
    };
    if (std::ranges::all_of(sections, is_safe)) kernel.safe_in_place.emplace(read, written);
  };
  const auto is_scratch = [&](BufferId id) {
    return id >= std::ssize(views) && !buffers[id].window && !buffers[id].exposed_at;
  };
  for (const BufferId written : kernel.lowered.buffers) {
    if (written < std::ssize(views) && views[written].is_its_input)
      consider(*graph.outputs[written - graph.inputs.size()].into, written);
    if (!is_scratch(written) || !kernel.elements_written.contains(written)) continue;
    for (const auto& [read, elements] : kernel.elements_read) {
      if (is_scratch(read) && buffers[read].end == buffers[written].end &&
          size_of(buffers[read].type) == size_of(buffers[written].type))
        consider(read, written);
    }
  }
}

bool put_off_early_writes(const RankPlan& plan, const SharedPlan& shared,
                          std::vector<View>& views) {
  const Graph& graph = shared.graph;
  const std::map<ValueId, Overwrite> overwrites = overwrites_in(graph);
  std::map<BufferId, BufferId> outputs_by_input;
  for (size_t k = 0; k < graph.outputs.size(); ++k) {
    const Output& output = graph.outputs[k];
    const Layout& layout = graph[output.value].layout;
    // No step reads an input's halo, and a move in place is planned around its reads.
    if (!output.into || (layout.preimage && layout.preimage->keeps_share) ||
        (overwrites.contains(output.value) && !is_direct(output.value, graph, shared.machine)))
      continue;
    outputs_by_input[*output.into] = graph.inputs.size() + k;
  }
  // For each buffer, the first step that writes it.
  std::map<BufferId, const RankPlan::Step*> writers;
  std::set<BufferId> early;
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    const RankPlan::Step& step = plan.steps[position];
    const BufferUses used = uses_of(plan.steps, position);
    for (const BufferId buffer : used.writes) writers.emplace(buffer, &step);
    for (const BufferId buffer : used.reads) {
      const auto output = outputs_by_input.find(buffer);
      if (output == outputs_by_input.end() || !writers.contains(output->second)) continue;
      const auto* kernel = std::get_if<KernelStep>(writers[output->second]);
      if (writers[output->second] != &step || kernel == nullptr ||
          !kernel->safe_in_place.contains(*output))
        early.insert(output->second);
    }
  }
  for (const BufferId output : early) {
    MF_ASSERT(!views[output].is_written_last);
    // What peers have stored into scratch is copied from there in any case.
    (std::holds_alternative<LocalMeeting>(*writers[output]) ? views[output].is_hidden
                                                            : views[output].is_written_last) = true;
  }
  return !early.empty();
}

}  // namespace meshfuse
