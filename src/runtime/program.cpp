#include "meshfuse/program.h"

#include <algorithm>

#include "base/host.h"
#include "ir/bind.h"
#include "runtime/crossover.h"
#include "runtime/executor.h"

namespace meshfuse {
namespace {

// Ranks that planned differently would wait for each other's messages for ever.
void check_ranks_agree(const World& world, const Executor& executor) {
  if (world.size() == 1) return;
  Endpoint& endpoint = world.state().endpoint;
  const std::string text = print(executor.shared().graph);
  const std::vector<std::string> hashes =
      endpoint.all_gather(std::to_string(std::hash<std::string>()(text)));
  const auto odd =
      std::ranges::find_if(hashes, [&](const std::string& hash) { return hash != hashes[0]; }) -
      hashes.begin();
  if (odd == world.size()) return;
  const std::vector<std::string> plans =
      endpoint.all_gather(world.rank() == 0 || world.rank() == odd ? text : "");
  const auto differs = std::ranges::mismatch(plans[0], plans[odd]).in1 - plans[0].begin();
  const size_t start = differs == 0 ? 0 : plans[0].rfind('\n', differs - 1) + 1;
  const auto line = [&](const std::string& text) {
    return text.substr(start, text.find('\n', start) - start);
  };
  throw UsageError(formatted(
      "the ranks disagree on the program or its sizes: rank 0 has \"{}\" where rank {} has \"{}\"",
      line(plans[0]), odd, line(plans[odd])));
}

}  // namespace

const std::map<std::string, TensorSpec>& Plan::inputs() const { return executor_->inputs(); }
const std::map<std::string, TensorSpec>& Plan::outputs() const { return executor_->outputs(); }
const World& Plan::world() const { return executor_->world(); }
const Sizes& Plan::sizes() const { return executor_->sizes(); }
int64_t Plan::workspace_bytes() const { return executor_->compile(nullptr).workspace_bytes; }

Explanation Plan::explain() const {
  return meshfuse::explain(executor_->shared(), executor_->compile(nullptr),
                           executor_->world().rank());
}

std::optional<std::string> Plan::goes_into(const std::string& output) const {
  const Graph& graph = executor_->shared().graph;
  const auto found = std::ranges::find(graph.outputs, output, &Output::name);
  if (found == graph.outputs.end() || !found->into) return std::nullopt;
  return graph[graph.inputs[*found->into]].name;
}

void Plan::bind_input(const std::string& name, const Tensor& tensor) {
  executor_->check(/*is_output=*/false, name, tensor);
  bound_inputs_.insert_or_assign(name, tensor);
}

void Plan::bind_output(const std::string& name, const Tensor& tensor) {
  executor_->check(/*is_output=*/true, name, tensor);
  MF_USER_CHECK(!goes_into(name), "output {} goes into input {}, so it cannot be bound", name,
                *goes_into(name));
  bound_outputs_.insert_or_assign(name, tensor);
}

void Plan::bind_workspace(void* memory, int64_t bytes) {
  MF_USER_CHECK(reinterpret_cast<uintptr_t>(memory) % kBufferAlignment == 0,
                "the workspace must be aligned to {} bytes", kBufferAlignment);
  MF_USER_CHECK(bytes >= workspace_bytes(), "the workspace has {} bytes, but the plan needs {}",
                bytes, workspace_bytes());
  workspace_ = {std::shared_ptr<std::byte>(), static_cast<std::byte*>(memory)};
  workspace_size_ = bytes;
}

Tensors Plan::run(const Tensors& inputs, const Scalars& scalars) const {
  const World& world = executor_->world();
  const std::lock_guard guard(world.state().mutex);
  const auto run = [&] {
    const Executor::Workspace workspace = {workspace_, workspace_size_};
    if (inputs.empty() || bound_inputs_.empty())
      return executor_->run(inputs.empty() ? bound_inputs_ : inputs, scalars, bound_outputs_,
                            workspace);
    Tensors all = inputs;
    all.insert_range(bound_inputs_);
    return executor_->run(all, scalars, bound_outputs_, workspace);
  };
  if (world.size() == 1) return run();
  world.state().endpoint.enter(executor_->tag());
  // Other ranks are already on their way, and must not wait for this one.
  return world.state().endpoint.or_fail(run);
}

Program::Program(const Fusion& fusion, World world)
    : graph_(std::make_shared<Graph>(*fusion.graph())), world_(std::move(world)) {}

Plan Program::find_plan(const Sizes& sizes, const Shapes& shapes, const Tensors* inputs,
                        const Scalars* scalars) {
  const std::lock_guard guard(world_.state().mutex);
  if (const auto known = plans_.find({sizes, shapes}); known != plans_.end()) return known->second;
  std::shared_ptr<Executor> executor;
  WorldState& state = world_.state();
  const auto plan = [&](int64_t overlap_bytes) {
    Machine machine = state.endpoint.machine();
    machine.overlap_bytes = overlap_bytes;
    state.endpoint.enter(Ledger::kPrepare);
    const int tag = state.endpoint.group().ledger().add_plan();
    state.agree([&] {
      executor = std::make_shared<Executor>(
          world_, *graph_, solve_sizes(*graph_, shapes, sizes, world_.size()), machine, tag);
      if (scalars != nullptr) executor->checked_scalars(*scalars);
      executor->compile(inputs);
    });
    check_ranks_agree(world_, *executor);
    return executor;
  };
  const int64_t overlap_bytes = state.endpoint.machine().overlap_bytes;
  plan(overlap_bytes);
  if (state.doubts_peers && may_cross_over(executor->shared())) {
    state.doubts_peers = false;
    measure_crossover(world_);
    plan(overlap_bytes);
  }
  const SharedPlan& shared = executor->shared();
  if (shared.has_messages()) state.endpoint.connect(shared.groups_of(world_.rank()));
  if (overlap_bytes == kMeasuredOverlap) executor = with_best_overlap(executor, plan);
  return plans_.emplace(std::pair(sizes, shapes), Plan(executor)).first->second;
}

Plan Program::prepare(const Sizes& sizes, const Shapes& shapes) {
  return find_plan(sizes, shapes, nullptr, nullptr);
}

Tensors Program::operator()(const Tensors& inputs, const Scalars& scalars, const Sizes& sizes) {
  const std::lock_guard guard(world_.state().mutex);
  const auto same_shape = [](const auto& given, const auto& planned) {
    return given.first == planned.first && given.second.shape() == planned.second.shape;
  };
  if (!latest_ || latest_->first != sizes ||
      !std::ranges::equal(inputs, latest_->second.inputs(), same_shape)) {
    Shapes shapes;
    for (const auto& [name, tensor] : inputs) shapes.emplace(name, tensor.shape());
    latest_ = {sizes, find_plan(sizes, shapes, &inputs, &scalars)};
  }
  return latest_->second.run(inputs, scalars);
}

}  // namespace meshfuse
