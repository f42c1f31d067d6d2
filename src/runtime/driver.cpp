#include "runtime/driver.h"

#include "base/environment.h"
#include "base/host.h"
#include "base/text.h"
#include "device/cuda/printer.h"
#include "ir/bind.h"
#include "ir/layout.h"
#include "ir/ops/op.h"
#include "ir/repeats.h"
#include "ir/sizes.h"
#include "ir/text/printer.h"
#include "reshard/intersection.h"
#include "reshard/pattern.h"
#include "reshard/reduction.h"
#include "runtime/combination.h"
#include "runtime/workspace.h"
#include "schedule/kernels.h"
#include "sharding/decompose.h"
#include "sharding/exchanges.h"
#include "sharding/insert_reshards.h"
#include "sharding/open_up.h"
#include "sharding/propagate.h"
#include "sharding/windows.h"

namespace meshfuse {
namespace {

template <class Print>
void dump(std::string_view pass, Print print) {
  if (environment::dump_passes()) fmt::print(stderr, "== after {}\n{}\n", pass, print());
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
    std::vector<std::string>& names = access.is_store ? step.writes : step.reads;
    const std::string label = graph.label(access.value);
    if (std::find(names.begin(), names.end(), label) == names.end()) names.push_back(label);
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
  step.cuda = print_cuda(lowered.kernel);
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
          fmt::format("{}: {}, of local shape [{}], cannot be moved in {}. The loops are {}",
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
  dump("schedule and lower", [&] { return step.description.cuda; });
  return step;
}

}  // namespace

SharedPlan plan_shared(const Graph& graph, const Sizes& sizes, const Machine& machine) {
  MF_USER_CHECK(!graph.outputs.empty(), "the program has no output");
  SharedPlan shared = {machine, checked("bind", bind_sizes(graph, sizes, machine.ranks)), {}};
  shared.graph = checked("open up", open_up_ops(shared.graph));
  shared.graph = checked("propagate", propagate_layouts(shared.graph, machine));
  shared.graph = checked("decompose", decompose_reductions(shared.graph, machine.gpu));
  shared.graph = checked("merge", merge_repeats(shared.graph));
  shared.graph = checked("reshard", insert_reshards(share_windows(shared.graph)));
  verify_operands_are_local(shared.graph);
  shared.segments = segment(shared.graph, machine.gpu);
  dump("segment", [&] { return to_string(shared.segments, shared.graph); });
  return shared;
}

Body first_body(const SharedPlan& shared) {
  const Frame frame(shared.graph, 0);
  const auto compute = std::get<LocalCompute>(
      localize(frame, shared.segments, shared.machine, 0, default_views(shared, 0)).steps.at(0));
  return build_body(frame, compute.tasks[0], compute.stored);
}

RankPlan plan_rank(const SharedPlan& shared, int rank, const std::vector<View>& views) {
  const GpuProperties& gpu = shared.machine.gpu;
  const Frame frame(shared.graph, rank);
  LocalProgram local = localize(frame, shared.segments, shared.machine, rank, views);
  RankPlan plan = {local.buffers, {}, 0, {}};
  for (auto& step : local.steps) {
    if (const auto* compute = std::get_if<LocalCompute>(&step)) {
      for (const std::vector<Section>& kernel :
           schedule_kernels(frame, compute->tasks, compute->stored, gpu)) {
        plan.steps.emplace_back(lower_kernel(kernel, frame, gpu));
      }
    } else if (const auto* combining = std::get_if<LocalCombination>(&step)) {
      add_combination(shared.graph[shared.graph[combining->reshard].operands[0]],
                      combining->combination, gpu, plan);
    } else if (auto* product = std::get_if<LocalProduct>(&step)) {
      plan.steps.emplace_back(std::move(*product));
    } else {
      plan.steps.emplace_back(std::move(std::get<LocalExchange>(step)));
    }
  }
  lay_out_workspace(plan, views.size());
  return plan;
}

std::vector<View> default_views(const SharedPlan& shared, int rank) {
  std::vector<View> views;
  for (const ValueId id : shared.arguments()) {
    const Node& node = shared.graph[id];
    const LocalBox box = in_context(
        node.source, [&] { return local_box(node.layout, values_of(node.shape), rank); });
    views.push_back({box.strides, box.offset % (kSectorBytes / size_of(node.type))});
  }
  return views;
}

std::vector<ValueId> SharedPlan::arguments() const {
  std::vector<ValueId> values = graph.inputs;
  for (const Output& output : graph.outputs) values.push_back(output.value);
  return values;
}

std::vector<std::vector<int>> SharedPlan::groups_of(int rank) const {
  std::vector<std::vector<int>> groups;
  for (ValueId id = 0; id < graph.size() && machine.has_collectives; ++id) {
    const Node& node = graph[id];
    if (node.op->kind == OpKind::Reshard && library_form(id, graph)) {
      groups.push_back(collective_ranks(graph[node.operands[0]].layout, node.layout,
                                        values_of(node.shape), rank));
    }
  }
  return groups;
}

int64_t SharedPlan::wire_bytes() const {
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) {
    if (node.op->kind != OpKind::Reshard) continue;
    const Layout& source = graph[node.operands[0]].layout;
    const int64_t moved =
        (resolves(source, node.layout) ? elements_moved_to_reduce : elements_moved)(
            source, node.layout, values_of(node.shape));
    bytes = checked_add(bytes, checked_mul(moved, size_of(node.type)));
  }
  return bytes;
}

}  // namespace meshfuse
