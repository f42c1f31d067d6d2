#include "runtime/driver.h"

#include <algorithm>
#include <iostream>

#include "base/environment.h"
#include "base/host.h"
#include "base/text.h"
#include "device/cuda/printer.h"
#include "ir/bind.h"
#include "ir/layout.h"
#include "ir/ops/library_nodes.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "meshfuse/ops.h"
#include "reshard/intersection.h"
#include "reshard/pattern.h"
#include "reshard/reduction.h"
#include "runtime/rank_passes.h"
#include "runtime/splice.h"
#include "schedule/kernels.h"
#include "sharding/calls.h"
#include "sharding/cost.h"
#include "sharding/exchanges.h"
#include "sharding/overwrites.h"
#include "sharding/passes.h"
#include "sharding/peer/direct.h"
#include "sharding/peer/shift_moves.h"

namespace meshfuse {
namespace {

template <class Print>
void dump(std::string_view pass, Print print) {
  if (environment::dump_passes()) std::cerr << formatted("== after {}\n{}\n", pass, print());
}

Graph checked(std::string_view pass, Graph graph) {
  dump(pass, [&] { return print(graph); });
  verify(graph);
  return graph;
}

void describe(const Section& section, const Graph& graph, Explanation::Step& step) {
  if (step.name != "resize") step.name = section.schedule.scheduler;
  if (step.reason.empty()) step.reason = section.schedule.reason;
  step.pieces += static_cast<int64_t>(section.body->table.pieces());
  for (const Stage& stage : section.schedule.stages) step.stages.push_back(stage.loop.to_string());
  for (const Access& access : section.body->accesses) {
    add_once(access.is_store ? step.writes : step.reads, graph.label(access.value));
  }
}

void describe(const LoweredKernel& lowered, const Graph& graph, Explanation::Step& step) {
  for (const auto& [value, width] : lowered.widths) {
    const std::string label = graph.label(value);
    if (step.vector.contains(label) && step.vector[label] <= width.elements) continue;
    step.vector[label] = width.elements;
    step.limits[label] = width.limit;
  }
  step.guards = lowered.guards;
  step.blocks = lowered.blocks;
  step.threads = lowered.kernel.threads;
  step.shared_bytes = lowered.kernel.shared_bytes();
}

KernelStep lower_kernel(const std::vector<Section>& sections, const Frame& frame,
                        const GpuProperties& gpu) {
  const Graph& graph = frame.graph();
  KernelStep step = {{}, {}, {}, {"kernel", "", ""}};
  for (const Section& section : sections) {
    const Body& body = *section.body;
    dump("localize", [&] { return body.to_string(); });
    try {
      lower(body, section.schedule, &section == &sections.back(), step.lowered);
    } catch (const VectorRefusal& refusal) {
      const auto value_of = [](const Int& extent) { return std::to_string(extent.value); };
      throw UsageError(
          formatted("{}: {}, of local shape [{}], cannot be moved in {}. The loops are {}",
                    hand_schedule_context(body, graph), graph.label(refusal.value),
                    join(frame.extents(refusal.value), ", ", value_of), refusal.what(),
                    section.schedule.stages[0].loop.to_string()));
    }
    for (const auto& [buffer, elements] : body.elements_written)
      step.elements_written[buffer] += elements;
    for (const Access& access : body.accesses) {
      if (access.is_store) {
        step.results.insert(access.value);
      } else {
        step.elements_read[access.buffers[0]] += body.elements_reached(access);
      }
    }
    describe(section, graph, step.description);
  }
  verify(step.lowered.kernel);
  const bool fits = step.lowered.kernel.shared_bytes() <= gpu.shared_bytes_per_block;
  MF_ASSERT(fits || !sections[0].body->hand_schedules.empty());
  MF_USER_CHECK(fits, "{}: its reductions need {} bytes of shared memory, and a block has {}",
                hand_schedule_context(*sections[0].body, graph), step.lowered.kernel.shared_bytes(),
                gpu.shared_bytes_per_block);
  describe(step.lowered, graph, step.description);
  dump("schedule and lower", [&] { return print_cuda(step.lowered.kernel); });
  return step;
}

int64_t wire_bytes_of(const Node& node, const Graph& graph) {
  return node.op->kind == OpKind::Reshard ? wire_bytes(graph[node.operands[0]].layout, node) : 0;
}

// NumPy ignores the imaginary parts that the transform of real numbers cannot have. cuFFT does not.
void clear_unused_parts(const LocalCall& call, const Graph& graph, const GpuProperties& gpu,
                        RankPlan& plan) {
  const Node& node = graph[call.value];
  if (node.op->kind != OpKind::Transform || category_of(node.type) != Category::Real) return;
  const TransformNode step(node);
  const Piece& operand = call.operands[0];
  std::vector<Size> shape;
  View parts = {{}, 2 * operand.base.value + 1};
  for (const Piece::Dim& dim : operand.dims) {
    shape.push_back(Size::at_run_time(dim.span.length));
    parts.strides.push_back(2 * dim.stride.value);
  }
  shape[step.dim] = 2 - step.length.value() % 2;
  parts.strides[step.dim] *= std::max<int64_t>(step.length.value() / 2, 1);
  Fusion fusion;
  fusion.output("zeros", full(fusion, shape, 0, node.type));
  splice(fusion, call.value, {operand.buffer}, {parts}, gpu, plan);
  std::get<KernelStep>(plan.steps.back()).is_helper = true;
}

// The outputs all of whose memory is the plan's to write.
std::vector<BufferId> lodgings_among(const Graph& graph, int rank, const RankPlan& plan) {
  std::vector<BufferId> outputs;
  auto id = static_cast<BufferId>(graph.inputs.size());
  for (const Output& output : graph.outputs) {
    const LocalBuffer& buffer = plan.buffers[id];
    const Node& node = graph[output.value];
    if (!output.into && buffer.begin == 0 &&
        buffer.end == local_box(node.layout, values_of(node.shape), rank).elements())
      outputs.push_back(id);
    ++id;
  }
  return outputs;
}

}  // namespace

RankPlan plan_steps(const SharedPlan& shared, int rank, const std::vector<View>& views) {
  const Graph& graph = shared.graph;
  const GpuProperties& gpu = shared.machine.gpu;
  const Frame frame(graph, rank);
  LocalProgram local =
      localize(frame, shared.segments, shared.meetings, shared.machine, rank, views);
  RankPlan plan = {local.buffers, {}, 0, {}};
  for (auto& step : local.steps) {
    if (const auto* compute = std::get_if<LocalCompute>(&step)) {
      for (const std::vector<Section>& sections :
           schedule_kernels(frame, compute->tasks, compute->stored, gpu)) {
        KernelStep kernel = lower_kernel(sections, frame, gpu);
        note_safe_pairs(sections, graph, views, plan.buffers, kernel);
        plan.steps.emplace_back(std::move(kernel));
      }
    } else if (const auto* combining = std::get_if<LocalCombination>(&step)) {
      add_combination(graph[graph[combining->reshard].operands[0]], combining->combination, gpu,
                      plan);
    } else if (const auto* attention = std::get_if<LocalAttention>(&step)) {
      const Node& node = graph[attention->value];
      add_attention_in_blocks(node, graph[node.operands[0]].type, *attention, gpu, plan);
    } else if (const auto* call = std::get_if<LocalCall>(&step)) {
      clear_unused_parts(*call, graph, gpu, plan);
      plan.steps.emplace_back(plan_calls(*call, graph, rank, plan.buffers));
    } else if (const auto* stream = std::get_if<StreamStep>(&step)) {
      plan.steps.emplace_back(*stream);
    } else if (auto* calls = std::get_if<LibraryCalls>(&step)) {
      plan.steps.emplace_back(std::move(*calls));
    } else if (auto* meeting = std::get_if<LocalMeeting>(&step)) {
      if (meeting->closes) place_waits(plan, shared.machine);
      plan.steps.emplace_back(std::move(*meeting));
    } else {
      plan.steps.emplace_back(std::move(std::get<LocalExchange>(step)));
    }
  }
  return plan;
}

SharedPlan plan_shared(const Graph& graph, const Sizes& sizes, const Machine& machine) {
  MF_USER_CHECK(!graph.outputs.empty(), "the program has no output");
  SharedPlan shared = {machine, checked("bind", bind_sizes(graph, sizes, machine.ranks)), {}};
  shared.graph =
      checked("write out", order_transforms(write_out_ops(shared.graph, machine), machine));
  shared.graph = checked("open up", open_up_ops(shared.graph));
  shared.graph = checked("propagate", propagate_layouts(shared.graph, machine));
  shared.graph = checked("decompose", decompose_reductions(shared.graph, machine.gpu));
  shared.graph = checked("turn", turn_tables(std::move(shared.graph)));
  shared.graph = checked("merge", merge_repeats(shared.graph));
  shared.graph =
      checked("reshard", absorb_copies(insert_reshards(fill_halos(share_windows(shared.graph)))));
  shared.graph = checked("settle", with_local_moves(settle_transforms(shared.graph), machine));
  if (machine.islands) {
    shared.graph =
        checked("put off", put_off_moves(split_all_reduces(shared.graph, machine), machine));
    shared.graph = checked("advance", advance_moves(lengthen_runs(shared.graph, machine), machine));
  }
  verify_operands_are_local(shared.graph);
  shared.segments = segment(shared.graph, machine.gpu);
  dump("segment", [&] { return to_string(shared.segments, shared.graph); });
  shared.meetings = plan_meetings(shared.graph, shared.segments, machine, {});
  return shared;
}

Body first_body(const SharedPlan& shared) {
  const Frame frame(shared.graph, 0);
  const auto compute = std::get<LocalCompute>(
      localize(frame, shared.segments, shared.meetings, shared.machine, 0, default_views(shared, 0))
          .steps.at(0));
  return build_body(frame, compute.tasks[0], compute.stored);
}

RankPlan plan_rank(const SharedPlan& shared, int rank, std::vector<View> views) {
  RankPlan plan = plan_steps(shared, rank, views);
  while (put_off_early_writes(plan, shared, views)) plan = plan_steps(shared, rank, views);
  for (RankPlan::Step& step : plan.steps) {
    if (auto* kernel = std::get_if<KernelStep>(&step))
      kernel->description.cuda = print_cuda(kernel->lowered.kernel);
  }
  lay_out_workspace(plan, views.size(), lodgings_among(shared.graph, rank, plan));
  return plan;
}

std::vector<View> default_views(const SharedPlan& shared, int rank) {
  std::vector<View> views;
  for (const ValueId id : shared.graph.arguments()) {
    const Node& node = shared.graph[id];
    const LocalBox box = in_context(
        node.source, [&] { return local_box(node.layout, values_of(node.shape), rank); });
    views.push_back({box.strides, box.offset % (kSectorBytes / size_of(node.type))});
  }
  size_t position = shared.graph.inputs.size();
  for (const Output& output : shared.graph.outputs) {
    View& view = views[position++];
    if (is_its_input(output, shared.graph)) (view = views[*output.into]).is_its_input = true;
  }
  return views;
}

std::vector<std::vector<int>> SharedPlan::groups_of(int rank) const {
  std::vector<std::vector<int>> groups;
  for (ValueId id = 0; id < graph.size() && machine.has_collectives; ++id) {
    const Node& node = graph[id];
    if (node.op->kind == OpKind::Reshard && library_form(id, graph) &&
        !is_direct(id, graph, machine)) {
      groups.push_back(collective_ranks(graph[node.operands[0]].layout, node.layout,
                                        values_of(node.shape), rank));
    }
  }
  return groups;
}

bool SharedPlan::has_messages() const {
  return std::ranges::any_of(sequence(graph.size()), [&](ValueId id) {
    return wire_bytes_of(graph[id], graph) > 0 && !is_direct(id, graph, machine);
  });
}

int64_t SharedPlan::wire_bytes() const {
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) bytes = checked_add(bytes, wire_bytes_of(node, graph));
  return bytes;
}

}  // namespace meshfuse
