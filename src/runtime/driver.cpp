#include "runtime/driver.h"

#include "base/environment.h"
#include "base/host.h"
#include "device/cuda/printer.h"
#include "ir/bind.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "ir/text/printer.h"
#include "reshard/intersection.h"
#include "sharding/insert_reshards.h"
#include "sharding/propagate.h"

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

Explanation::Step describe(const Graph& graph, const Body& body, const Schedule& schedule,
                           const LoweredKernel& lowered) {
  Explanation::Step step = {"kernel", schedule.scheduler, schedule.reason};
  for (const Access& access : body.accesses) {
    std::vector<std::string>& names = access.is_store ? step.writes : step.reads;
    const std::string label = graph.label(access.value);
    if (std::find(names.begin(), names.end(), label) == names.end()) names.push_back(label);
    const int width = lowered.widths.at(access.value);
    int& narrowest = step.vector.try_emplace(label, width).first->second;
    narrowest = std::min(narrowest, width);
  }
  step.guards = lowered.guards;
  step.blocks = lowered.blocks;
  step.threads = lowered.kernel.threads;
  step.shared_bytes = lowered.kernel.shared_bytes();
  step.pieces = static_cast<int64_t>(body.table.pieces());
  for (const Stage& stage : schedule.stages) step.stages.push_back(stage.loop.to_string());
  step.cuda = print_cuda(lowered.kernel);
  return step;
}

KernelStep plan_kernel(const Graph& graph, const LocalKernel& kernel, const GpuProperties& gpu) {
  const Body body = build_body(graph, kernel.task, kernel.stored);
  dump("localize", [&] { return body.to_string(); });
  const Schedule stages = schedule(body, gpu);
  verify(stages, body);
  LoweredKernel lowered = lower(body, stages);
  verify(lowered.kernel);
  Explanation::Step description = describe(graph, body, stages, lowered);
  dump("schedule and lower", [&] { return description.cuda; });
  return {std::move(lowered), body.elements_written, std::move(description)};
}

}  // namespace

SharedPlan plan_shared(const Graph& graph, const Sizes& sizes, int world_size) {
  MF_USER_CHECK(!graph.outputs.empty(), "the program has no output");
  SharedPlan shared = {world_size, checked("bind", bind_sizes(graph, sizes, world_size)), {}};
  shared.graph = checked("propagate", propagate_layouts(shared.graph));
  shared.graph = checked("reshard", insert_reshards(shared.graph));
  verify_operands_are_local(shared.graph);
  shared.segments = segment(shared.graph);
  dump("segment", [&] { return to_string(shared.segments, shared.graph); });
  return shared;
}

RankPlan plan_rank(const SharedPlan& shared, int rank, const std::vector<View>& views,
                   const GpuProperties& gpu) {
  LocalProgram local = localize(shared.graph, shared.segments, rank, views);
  RankPlan plan = {local.buffers, std::vector<int64_t>(local.buffers.size()), 0, {}};
  for (size_t i = views.size(); i < plan.buffers.size(); ++i) {
    plan.workspace_offsets[i] = plan.workspace_bytes;
    plan.workspace_bytes +=
        round_up(plan.buffers[i].end * size_of(plan.buffers[i].type), kBufferAlignment);
  }
  for (auto& step : local.steps) {
    if (const auto* kernel = std::get_if<LocalKernel>(&step)) {
      plan.steps.emplace_back(plan_kernel(shared.graph, *kernel, gpu));
    } else {
      plan.steps.emplace_back(std::move(std::get<LocalExchange>(step)));
    }
  }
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

int64_t SharedPlan::wire_bytes() const {
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) {
    if (node.op->kind != OpKind::Reshard) continue;
    const int64_t moved =
        elements_moved(graph[node.operands[0]].layout, node.layout, values_of(node.shape));
    bytes = checked_add(bytes, checked_mul(moved, size_of(node.type)));
  }
  return bytes;
}

}  // namespace meshfuse
