#include <algorithm>
#include <utility>

#include "ir/bind.h"
#include "ir/layout.h"
#include "ir/limits.h"
#include "ir/sizes.h"
#include "reshard/pattern.h"
#include "runtime/driver.h"

namespace meshfuse {
namespace {

Explanation::NamedValue describe_value(const SharedPlan& shared, ValueId id, int rank) {
  const Node& node = shared.graph[id];
  const Shape shape = values_of(node.shape);
  const Layout layout =
      node.layout.mesh ? node.layout : replicated(shared.graph.meshes[0], shape.size());
  const LocalBox box = local_box(layout, shape, rank);
  std::string reason = node.layout.mesh ? node.reason : "computed wherever it is used";
  if (const auto cut = shared.segments.cuts.find(id); cut != shared.segments.cuts.end()) {
    reason += "; stored because " + cut->second;
  }
  return {node.type,
          shape,
          layout,
          box.sizes,
          box.strides,
          describe_domain(layout, box.sizes, sequence(shape.size())),
          describe_domain(layout, box.sizes, allocation_order(layout, shape.size())),
          reason};
}

Explanation::Step describe_reshard(const Graph& graph, ValueId reshard) {
  const Node& target = graph[reshard];
  const Node& source = graph[target.operands[0]];
  return {"collective",
          std::string(collective_name(source.layout, target.layout, values_of(target.shape))),
          fmt::format("from {} to {}: {}", ownership_of(source.layout).to_string(),
                      ownership_of(target.layout).to_string(), target.reason),
          {graph.label(target.operands[0])},
          {graph.label(reshard)}};
}

int64_t bytes_with_others(const std::vector<LocalMessage>& messages, DType type, int rank) {
  int64_t elements = 0;
  for (const LocalMessage& message : messages)
    elements += message.peer == rank ? 0 : message.elements;
  return elements * size_of(type);
}

// The exchanges and kernels that resolve a partial value count as one collective.
std::vector<Explanation::Step> describe_steps(const SharedPlan& shared, const RankPlan& plan,
                                              int rank) {
  const Graph& graph = shared.graph;
  std::vector<Explanation::Step> steps;
  std::optional<ValueId> last_reshard;
  for (const auto& step : plan.steps) {
    if (const auto* kernel = std::get_if<KernelStep>(&step)) {
      if (kernel->is_within_collective) continue;
      steps.push_back(kernel->description);
      for (const ValueId value : kernel->results) {
        if (const auto cut = shared.segments.cuts.find(value); cut != shared.segments.cuts.end())
          steps.back().boundaries[graph.label(value)] = cut->second;
      }
      continue;
    }
    const auto& [reshard, messages] = std::get<LocalExchange>(step);
    if (std::exchange(last_reshard, reshard) != reshard)
      steps.push_back(describe_reshard(graph, reshard));
    steps.back().bytes_sent += bytes_with_others(messages.sends, graph[reshard].type, rank);
    steps.back().bytes_received += bytes_with_others(messages.receives, graph[reshard].type, rank);
  }
  return steps;
}

int64_t floor_bytes(const SharedPlan& shared, const RankPlan& plan, int rank) {
  std::map<BufferId, int64_t> read;
  for (const auto& step : plan.steps) {
    if (const auto* kernel = std::get_if<KernelStep>(&step)) {
      for (const auto& [buffer, elements] : kernel->elements_read) read[buffer] += elements;
    } else {
      for (const LocalMessage& message : std::get<LocalExchange>(step).messages.sends)
        read[message.buffer] += message.elements;
    }
  }
  const Frame frame(shared.graph, rank);
  const std::vector<ValueId> arguments = shared.arguments();
  int64_t bytes = 0;
  for (const BufferId buffer : sequence(arguments.size())) {
    const LocalBuffer& memory = plan.buffers[buffer];
    int64_t elements = std::min(frame.elements(arguments[buffer]), memory.end - memory.begin);
    if (buffer < std::ssize(shared.graph.inputs)) elements = std::min(elements, read[buffer]);
    bytes += elements * size_of(memory.type);
  }
  return bytes;
}

int fewest_ranks(const Graph& graph, const Sizes& sizes) {
  int64_t ranks = 1;
  int64_t multiple = 1;
  for (const Mesh& mesh : graph.meshes) {
    int64_t fixed = 1;
    bool open = false;
    for (const MeshAxis& axis : mesh.axes()) {
      open = open || !axis.size;
      if (axis.size)
        fixed = checked_mul(fixed, std::max<int64_t>(axis.size->bind(sizes).value(), 1));
    }
    for (const int64_t rank : values_of(bind_all(mesh.listed_ranks(), sizes)))
      ranks = std::max(ranks, checked_add(rank, 1));
    ranks = std::max(ranks, fixed);
    if (open && mesh.listed_ranks().empty())
      multiple = checked_mul(multiple, fixed / std::gcd(multiple, fixed));
  }
  return static_cast<int>(std::min<int64_t>(round_up(ranks, multiple), kMaxRanks));
}

}  // namespace

Explanation explain(const SharedPlan& shared, const RankPlan& plan, int rank) {
  Explanation explanation;
  explanation.ranks = shared.world_size;
  explanation.rank = rank;
  explanation.wire_bytes = shared.wire_bytes();
  explanation.floor_bytes = floor_bytes(shared, plan, rank);
  explanation.workspace_bytes = plan.workspace_bytes;
  for (ValueId id = 0; id < shared.graph.size(); ++id) {
    const std::string& name = shared.graph[id].name;
    if (!name.empty()) explanation.values.insert_or_assign(name, describe_value(shared, id, rank));
  }
  for (const Output& output : shared.graph.outputs) {
    explanation.values.insert_or_assign(output.name, describe_value(shared, output.value, rank));
  }
  explanation.steps = describe_steps(shared, plan, rank);
  return explanation;
}

Explanation explain(const Fusion& fusion, const ExplainOptions& options) {
  const Graph& graph = *fusion.graph();
  const int ranks = options.ranks ? *options.ranks : fewest_ranks(graph, options.sizes);
  MF_USER_CHECK(ranks >= 1 && ranks <= kMaxRanks,
                "the number of ranks must be from 1 to {}, not {}", kMaxRanks, ranks);
  MF_USER_CHECK(options.rank >= 0 && options.rank < ranks, "rank {} is not among {} ranks",
                options.rank, ranks);
  const SharedPlan shared = plan_shared(graph, solve_sizes(graph, {}, options.sizes, ranks), ranks);
  return explain(shared, plan_rank(shared, options.rank, default_views(shared, options.rank), {}),
                 options.rank);
}

}  // namespace meshfuse
