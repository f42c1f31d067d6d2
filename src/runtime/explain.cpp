#include <algorithm>
#include <utility>

#include "ir/bind.h"
#include "ir/layout.h"
#include "ir/limits.h"
#include "ir/sizes.h"
#include "kernel/meeting.h"
#include "reshard/pattern.h"
#include "runtime/driver.h"

namespace meshfuse {
namespace {

Explanation::NamedValue describe_value(const SharedPlan& shared, ValueId id, int rank) {
  const Node& node = shared.graph[id];
  const Shape shape = values_of(node.shape);
  const Layout layout = node.used_on       ? *node.used_on
                        : node.layout.mesh ? without_surrounds(node.layout)
                                           : replicated(shared.graph.meshes[0], shape.size());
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

void describe_reshard(const Graph& graph, ValueId reshard, std::string_view how,
                      Explanation::Step& step) {
  const Node& target = graph[reshard];
  const Node& source = graph[target.operands[0]];
  step.name = collective_name(source.layout, target.layout, values_of(target.shape));
  step.reason += formatted("{}from {} to {}{}: {}", step.reason.empty() ? "" : "; ",
                           ownership_of(source.layout).to_string(),
                           ownership_of(target.layout).to_string(), how, target.reason);
  step.reads.push_back(graph.label(target.operands[0]));
  step.writes.push_back(graph.label(reshard));
}

// What peers load comes before the kernels that do it, and what they store after.
void describe_meeting(const Graph& graph, const LocalMeeting& meeting,
                      std::vector<Explanation::Step>& steps) {
  std::optional<ValueId> last;
  for (const LocalMeeting::Part& part : meeting.parts) {
    if (part.is_pulled == meeting.closes || meeting.peers == 0) continue;
    const auto layouts = [&](ValueId reshard) {
      return std::pair(ownership_of(graph[graph[reshard].operands[0]].layout).to_string(),
                       ownership_of(graph[reshard].layout).to_string());
    };
    // Fields that move alike are one exchange.
    if (!last || layouts(*last) != layouts(part.reshard)) steps.push_back({"collective", "", ""});
    last = part.reshard;
    Explanation::Step& step = steps.back();
    describe_reshard(graph, part.reshard,
                     part.is_pulled ? ", by the next kernel's loads from peers"
                                    : ", by the last kernel's stores to peers",
                     step);
    step.bytes_sent += part.sent * size_of(graph[part.reshard].type);
    step.bytes_received += part.received * size_of(graph[part.reshard].type);
  }
}

Explanation::Step describe_calls(const Graph& graph, const LibraryCalls& calls) {
  Explanation::Step step = {"library", std::string(called_op(graph[calls.value], graph)),
                            formatted("{} call(s) of ", calls.addresses.size())};
  if (const auto* fourier = std::get_if<Fourier>(&calls.form)) {
    step.reason +=
        formatted("{} transform(s) of length {}, from stride {} to stride {}", fourier->batch,
                  fourier->length, fourier->operand.stride, fourier->result.stride);
  } else if (std::holds_alternative<Callback>(calls.form)) {
    step.reason += "the user's function";
  } else if (const auto* gemm = std::get_if<Gemm>(&calls.form)) {
    step.name = "matmul";
    step.reason += formatted("{} product(s), {}x{} by {}x{}{}", gemm->batch, gemm->m, gemm->k,
                             gemm->k, gemm->n, gemm->has_bias ? ", with the bias" : "");
  } else {
    const auto& form = std::get<FusedAttention>(calls.form);
    step.name = form.is_backward ? "attention_grad" : "attention";
    step.reason +=
        formatted("{} row(s) of {} query and {} key head(s), {} queries by {} keys", form.batch,
                  form.key_heads * form.group, form.key_heads, form.queries, form.keys);
  }
  for (const ValueId operand : graph[calls.value].operands)
    step.reads.push_back(graph.label(operand));
  step.writes = {graph.label(calls.value)};
  return step;
}

// The exchanges and kernels that resolve a partial value count as one collective.
void describe_exchange(const Graph& graph, const LocalExchange& exchange, int rank,
                       std::vector<Explanation::Step>& steps) {
  const std::string how = exchange.chunk
                              ? formatted(", chunk {} of {} on the second stream",
                                          exchange.chunk->index + 1, exchange.chunk->count)
                              : "";
  if (!exchange.continues) steps.push_back({"collective", "", ""});
  Explanation::Step& step = steps.back();
  for (const auto& [reshard, messages, collective] : exchange.parts) {
    if (!exchange.continues) describe_reshard(graph, reshard, how, step);
    const int size = size_of(graph[reshard].type);
    step.bytes_sent += elements_with_others(messages.sends, rank) * size;
    step.bytes_received += elements_with_others(messages.receives, rank) * size;
  }
}

std::vector<Explanation::Step> describe_steps(const SharedPlan& shared, const RankPlan& plan,
                                              int rank) {
  const Graph& graph = shared.graph;
  std::vector<Explanation::Step> steps;
  for (const auto& step : plan.steps) {
    if (const auto* kernel = std::get_if<KernelStep>(&step)) {
      if (kernel->is_helper) continue;
      steps.push_back(kernel->description);
      for (const ValueId value : kernel->results) {
        if (const auto cut = shared.segments.cuts.find(value); cut != shared.segments.cuts.end())
          steps.back().boundaries[graph.label(value)] = cut->second;
      }
    } else if (const auto* calls = std::get_if<LibraryCalls>(&step)) {
      steps.push_back(describe_calls(graph, *calls));
    } else if (const auto* meeting = std::get_if<LocalMeeting>(&step)) {
      describe_meeting(graph, *meeting, steps);
    } else if (const auto* exchange = std::get_if<LocalExchange>(&step)) {
      describe_exchange(graph, *exchange, rank, steps);
    }
  }
  return steps;
}

int64_t floor_bytes(const SharedPlan& shared, const RankPlan& plan, int rank) {
  std::map<BufferId, int64_t> read;
  for (const auto& step : plan.steps) {
    if (const auto* kernel = std::get_if<KernelStep>(&step)) {
      for (const auto& [buffer, elements] : kernel->elements_read) read[buffer] += elements;
    } else if (const auto* calls = std::get_if<LibraryCalls>(&step)) {
      for (const LibraryCalls::Argument& argument : calls->arguments)
        read[argument.buffer] += argument.is_written ? 0 : argument.elements;
    } else if (const auto* meeting = std::get_if<LocalMeeting>(&step)) {
      for (const LocalMeeting::Part& part : meeting->parts)
        read[part.buffer] += part.is_pulled ? plan.buffers[part.buffer].end : 0;
    } else if (const auto* exchange = std::get_if<LocalExchange>(&step)) {
      for (const LocalExchange::Part& part : exchange->parts) {
        for (const LocalMessage& message : part.messages.sends)
          read[message.buffer] += message.elements;
      }
    }
  }
  const Frame frame(shared.graph, rank);
  const std::vector<ValueId> arguments = shared.graph.arguments();
  int64_t bytes = 0;
  for (const BufferId buffer : sequence(arguments.size())) {
    const LocalBuffer& memory = plan.buffers[buffer];
    int64_t elements = std::min(frame.elements(arguments[buffer]), memory.end - memory.begin);
    if (buffer < std::ssize(shared.graph.inputs)) elements = std::min(elements, read[buffer]);
    // An update in place writes only what is new.
    const Node& node = shared.graph[arguments[buffer]];
    if (node.op->kind == OpKind::Update &&
        shared.graph.outputs[buffer - shared.graph.inputs.size()].into)
      elements = std::min(elements, frame.elements(node.operands[2]));
    if (node.layout.preimage && node.layout.preimage->keeps_share)
      elements -= local_box(node.layout, values_of(node.shape), rank).elements();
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
  explanation.ranks = shared.machine.ranks;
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
  MF_USER_CHECK(options.ranks_per_host >= 1 && options.scratch_limit.value_or(1) >= 1,
                "the ranks for each host and the scratch limit must be positive");
  Machine machine = {
      ranks,
      {},
      sequence(ranks),
      options.transport == "auto" || options.transport == "nccl" || options.transport == "peer",
      options.scratch_limit};
  machine.overlap_bytes = options.overlap_bytes;
  for (int& host : machine.hosts) host /= options.ranks_per_host;
  if (options.transport == "peer") {
    Islands& islands = machine.islands.emplace();
    for (const int rank : sequence(ranks)) {
      islands.numbers.push_back(rank % options.ranks_per_host % kMostPeers);
      islands.first_ranks.push_back(rank - islands.numbers.back());
    }
  }
  const SharedPlan shared =
      plan_shared(graph, solve_sizes(graph, {}, options.sizes, ranks), machine);
  return explain(shared, plan_rank(shared, options.rank, default_views(shared, options.rank)),
                 options.rank);
}

}  // namespace meshfuse
