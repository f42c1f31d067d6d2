#include "runtime/executor.h"

#include <algorithm>
#include <bit>

#include "base/host.h"
#include "base/text.h"
#include "ir/layout.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/intersection.h"
#include "runtime/share.h"

namespace meshfuse {
namespace {

int64_t bytes_past_sector(const Tensor& tensor) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data().get()) % kSectorBytes);
}

using ByteRange = std::pair<intptr_t, intptr_t>;

ByteRange bytes_of(const Tensor& tensor) {
  if (tensor.local_elements() == 0) return {};
  const auto [low, high] = reach_of(tensor.local_shape(), tensor.strides());
  const auto zero = reinterpret_cast<intptr_t>(tensor.data().get());
  return {zero + low * size_of(tensor.type()), zero + (high + 1) * size_of(tensor.type())};
}

void check_apart(std::string_view name, ByteRange written, const Tensors& others,
                 const Tensor* itself = nullptr) {
  for (const auto& [other_name, other] : others) {
    const ByteRange range = bytes_of(other);
    MF_USER_CHECK(&other == itself || std::min(written.second, range.second) <=
                                          std::max(written.first, range.first),
                  "{} is written, but overlaps {} in memory", name, other_name);
  }
}

}  // namespace

Executor::Executor(World world, const Graph& graph, Sizes sizes)
    : world_(std::move(world)),
      sizes_(std::move(sizes)),
      shared_(plan_shared(graph, sizes_, world_.state().endpoint.machine())),
      scalars_(shared_.graph.scalars()),
      default_views_(default_views(shared_, world_.rank())) {
  for (const Node& node : shared_.graph.nodes) {
    for (const auto& conversion : converted_scalars(node, shared_.graph))
      conversions_.emplace(conversion, &node);
  }
  const auto add = [&](std::map<std::string, TensorSpec>& specs, const std::string& name,
                       const Node& node) {
    const TensorSpec& spec =
        specs.emplace(name, TensorSpec{node.type, values_of(node.shape), node.layout})
            .first->second;
    arguments_.push_back({name, local_box(spec.layout, spec.shape, world_.rank())});
  };
  for (const ValueId input : shared_.graph.inputs)
    add(inputs_, shared_.graph[input].name, shared_.graph[input]);
  for (const Output& output : shared_.graph.outputs)
    add(outputs_, output.name, shared_.graph[output.value]);
}

void Executor::check(bool is_output, const std::string& name, const Tensor& tensor) const {
  const char* const kind = is_output ? "output" : "input";
  const std::map<std::string, TensorSpec>& specs = is_output ? outputs_ : inputs_;
  const auto found = specs.find(name);
  MF_USER_CHECK(
      found != specs.end(), "the program has no {} {}; it has {}", kind, name,
      specs.empty() ? "none" : join(specs, ", ", [](const auto& entry) { return entry.first; }));
  const TensorSpec& spec = found->second;
  const auto first = arguments_.begin() + (is_output ? std::ssize(inputs_) : 0);
  const auto argument = std::find_if(first, arguments_.end(),
                                     [&](const Argument& known) { return known.name == name; });
  try {
    MF_USER_CHECK(&tensor.world().state() == &world_.state(), "it belongs to another world");
    MF_USER_CHECK(tensor.type() == spec.type && tensor.shape() == spec.shape,
                  "it is {}{}, but the plan is for {}{}", name_of(tensor.type()),
                  bracketed(tensor.shape()), name_of(spec.type), bracketed(spec.shape));
    MF_USER_CHECK(same_shares(tensor.layout(), spec.layout, spec.shape),
                  "it is on {} of mesh {}, but the plan is for {} of mesh {}",
                  ownership_of(tensor.layout()).to_string(), tensor.layout().mesh->to_string(),
                  ownership_of(spec.layout).to_string(), spec.layout.mesh->to_string());
    check_share(tensor, argument->share);
    MF_USER_CHECK(!is_output || !may_overlap(tensor), "strides {} make its elements overlap",
                  bracketed(tensor.strides()));
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{} {}: {}", kind, name, error.what()));
  }
}

std::vector<const Tensor*> Executor::checked_inputs(const Tensors& inputs) const {
  for (const auto& [name, tensor] : inputs) check(/*is_output=*/false, name, tensor);
  std::vector<const Tensor*> tensors(arguments_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto found = inputs.find(arguments_[i].name);
    MF_USER_CHECK(found != inputs.end(), "input {} is missing", arguments_[i].name);
    tensors[i] = &found->second;
  }
  return tensors;
}

std::map<ValueId, Number> Executor::checked_scalars(const Scalars& scalars) const {
  std::map<ValueId, Number> values;
  for (const ValueId id : scalars_) values[id] = scalar_value(shared_.graph[id], scalars);
  for (const auto& [conversion, node] : conversions_) {
    const auto [id, type] = conversion;
    MF_USER_CHECK(round_to(type, values[id]) == values[id], "{}: {} cannot hold scalar {} = {}",
                  node->op->name, name_of(type), shared_.graph[id].name, to_string(values[id]));
  }
  for (const auto& entry : scalars) {
    const auto is_it = [&](ValueId id) { return shared_.graph[id].name == entry.first; };
    MF_USER_CHECK(std::any_of(scalars_.begin(), scalars_.end(), is_it),
                  "the program has no scalar {}", entry.first);
  }
  return values;
}

const RankPlan& Executor::compile(const Tensors* inputs) {
  return plan_for(inputs != nullptr ? checked_inputs(*inputs)
                                    : std::vector<const Tensor*>(arguments_.size()))
      .plan();
}

LoadedPlan& Executor::plan_for(const std::vector<const Tensor*>& tensors) {
  std::vector<View> views = default_views_;
  for (size_t i = 0; i < views.size(); ++i) {
    if (tensors[i] == nullptr || tensors[i]->local_elements() == 0) continue;
    views[i] = {tensors[i]->strides(),
                bytes_past_sector(*tensors[i]) / size_of(tensors[i]->type())};
  }
  const auto known = plans_.find(views);
  if (known != plans_.end()) return known->second;
  return plans_
      .try_emplace(views, plan_rank(shared_, world_.rank(), views), shared_.graph, world_.state())
      .first->second;
}

Tensors Executor::run(const Tensors& inputs, const Scalars& scalars, Tensors outputs,
                      const Workspace& workspace) {
  std::vector<const Tensor*> tensors = checked_inputs(inputs);
  for (const auto& [name, output] : outputs) {
    check_apart(name, bytes_of(output), inputs);
    check_apart(name, bytes_of(output), outputs, &output);
  }
  if (const auto start = reinterpret_cast<intptr_t>(workspace.memory.get()); start != 0) {
    check_apart("the workspace", {start, start + workspace.bytes}, inputs);
    check_apart("the workspace", {start, start + workspace.bytes}, outputs);
  }
  for (size_t i = inputs_.size(); i < arguments_.size(); ++i) {
    const std::string& name = arguments_[i].name;
    tensors[i] = &outputs.try_emplace(name, world_, outputs_.at(name)).first->second;
  }
  LoadedPlan& loaded = plan_for(tensors);
  const RankPlan& plan = loaded.plan();
  MF_USER_CHECK(!workspace.memory || workspace.bytes >= plan.workspace_bytes,
                "the workspace has {} bytes, but these tensors need {}", workspace.bytes,
                plan.workspace_bytes);
  const std::shared_ptr<std::byte>& scratch =
      workspace.memory ? workspace.memory : world_.state().workspace(plan.workspace_bytes);

  std::vector<std::shared_ptr<std::byte>> buffers;
  buffers.reserve(plan.buffers.size());
  for (const Tensor* tensor : tensors)
    buffers.emplace_back(tensor->data(), tensor->data().get() - bytes_past_sector(*tensor));
  for (size_t i = tensors.size(); i < plan.buffers.size(); ++i)
    buffers.emplace_back(scratch, scratch.get() + plan.workspace_offsets[i]);
  loaded.run(checked_scalars(scalars), buffers);
  return outputs;
}

}  // namespace meshfuse
