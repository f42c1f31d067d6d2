#include "runtime/executor.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "ir/layout.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/intersection.h"
#include "runtime/share.h"
#include "sharding/overwrites.h"

namespace meshfuse {
namespace {

int64_t bytes_past_sector(const Tensor& tensor) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data().get()) % kSectorBytes);
}

// Enough to tell it from others in an error.
std::string describe(const Executor& executor) {
  constexpr size_t kMostListed = 3;
  std::vector<std::string> parts;
  for (const auto* specs : {&executor.inputs(), &executor.outputs()}) {
    std::vector<std::string> listed;
    for (const auto& [name, spec] : *specs) {
      if (listed.size() < kMostListed)
        listed.push_back(formatted("{}: {}{}", name, name_of(spec.type), bracketed(spec.shape)));
    }
    parts.push_back(join(listed) + (specs->size() > kMostListed ? ", .." : ""));
  }
  return formatted("plan {} ({} -> {})", executor.tag() - Ledger::kDuplicate, parts[0], parts[1]);
}

}  // namespace

Executor::Executor(World world, const Graph& graph, Sizes sizes, const Machine& machine, int tag)
    : world_(std::move(world)),
      sizes_(std::move(sizes)),
      shared_(plan_shared(graph, sizes_, machine)),
      tag_(tag),
      name_("meshfuse: " + join(graph.outputs, ", ", &Output::name)),
      scalars_(shared_.graph.scalars()),
      default_views_(default_views(shared_, world_.rank())) {
  for (const Node& node : shared_.graph.nodes) {
    for (const auto& conversion : converted_scalars(node, shared_.graph))
      conversions_.emplace(conversion, &node);
  }
  const auto add = [&](std::map<std::string, TensorSpec>& specs, const std::string& name,
                       const Node& node) {
    const TensorSpec spec = {node.type, values_of(node.shape), without_surrounds(node.layout)};
    specs.emplace(name, spec);
    arguments_.push_back(
        {name, local_box(spec.layout, spec.shape, world_.rank()), TensorForm::of(world_, spec)});
  };
  for (const ValueId input : shared_.graph.inputs)
    add(inputs_, shared_.graph[input].name, shared_.graph[input]);
  for (const Output& output : shared_.graph.outputs) {
    add(outputs_, output.name, shared_.graph[output.value]);
    if (const Layout& layout = shared_.graph[output.value].layout; fills_halo(layout)) {
      for (const Preimage::Surround& around : layout.preimage->surrounds)
        arguments_.back().halo.push_back(around.width);
    }
    if (!output.into) continue;
    TensorSpec& input = inputs_.at(arguments_[*output.into].name);
    const int64_t room =
        arguments_.back().declared->bytes + input.layout.offset.value() * size_of(input.type);
    if (!is_its_input(output, shared_.graph) && room > arguments_[*output.into].declared->bytes)
      input.room = room;
    has_twins_ = true;
    arguments_.back().twin = *output.into;
    arguments_[*output.into].twin = arguments_.size() - 1;
  }
  note_shown_arguments();
  world_.state().endpoint.group().ledger().describe_plan(tag, describe(*this));
}

void Executor::note_shown_arguments() {
  std::set<ValueId> shown;
  for (const auto* by_phase : {&shared_.meetings.during, &shared_.meetings.after}) {
    for (const auto& windows : *by_phase) {
      for (const Window& window : windows) shown.insert(shown_value(window, shared_.graph));
    }
  }
  is_settled_ = shown.empty();
  const std::vector<ValueId> values = shared_.graph.arguments();
  for (size_t i = 0; i < values.size(); ++i) arguments_[i].is_shown = shown.contains(values[i]);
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
    check_halo(tensor, argument->halo);
  } catch (const UsageError& error) {
    throw UsageError(formatted("{} {}: {}", kind, name, error.what()));
  }
}

// A form that the last call had is not checked again.
void Executor::take(size_t position, const Tensor& tensor) {
  Argument& argument = arguments_[position];
  argument.tensor = &tensor;
  const int64_t misalignment = bytes_past_sector(tensor);
  if (argument.form && (argument.form == tensor.form() || *argument.form == *tensor.form()) &&
      misalignment == argument.misalignment && &tensor.world().state() == &world_.state() &&
      (tensor.data() || argument.high == 0))
    return;
  check(/*is_output=*/position >= inputs_.size(), argument.name, tensor);
  latest_ = nullptr;
  argument.form = tensor.form();
  argument.misalignment = misalignment;
  argument.low = argument.high = 0;
  if (tensor.local_elements() == 0) return;
  auto [low, high] = reach_of(tensor.local_shape(), tensor.strides());
  for (size_t dim = 0; dim < argument.halo.size(); ++dim) {
    low -= argument.halo[dim] * std::abs(tensor.strides()[dim]);
    high += argument.halo[dim] * std::abs(tensor.strides()[dim]);
  }
  argument.low = low * size_of(tensor.type());
  argument.high = (high + 1) * size_of(tensor.type());
}

void Executor::take_inputs(const Tensors& inputs) {
  const auto refuse_unknown = [&] {
    for (const auto& [name, tensor] : inputs) {
      if (!inputs_.contains(name)) check(/*is_output=*/false, name, tensor);
    }
  };
  if (inputs.size() > inputs_.size()) refuse_unknown();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto found = inputs.find(arguments_[i].name);
    if (found == inputs.end()) refuse_unknown();
    MF_USER_CHECK(found != inputs.end(), "input {} is missing", arguments_[i].name);
    take(i, found->second);
  }
}

// A new tensor, or one in the memory of the input that it goes into.
Tensor Executor::output_for(size_t position) {
  Argument& output = arguments_[position];
  if (!output.twin) return {world_, output.declared};
  const Argument& input = arguments_[*output.twin];
  const Tensor& tensor = *input.tensor;
  if (default_views_[position].is_its_input) return tensor;
  const auto [start, room] =
      in_context(formatted("output {} cannot go into input {}", output.name, input.name),
                 [&] { return memory_for(*output.declared, tensor, *input.declared); });
  if (!output.roomy || output.roomy->bytes != room) {
    TensorForm form = *output.declared;
    form.bytes = room;
    output.roomy = std::make_shared<TensorForm>(std::move(form));
  }
  return {world_, output.roomy, {tensor.data(), start + output.declared->lead_bytes}};
}

void Executor::check_apart(std::string_view name, const std::byte* start, int64_t bytes,
                           const Argument* itself) const {
  const auto begin = reinterpret_cast<intptr_t>(start);
  for (const Argument& other : arguments_) {
    const auto zero = reinterpret_cast<intptr_t>(other.tensor->data().get());
    MF_USER_CHECK(
        &other == itself || (other.twin && &arguments_[*other.twin] == itself) ||
            std::min(begin + bytes, zero + other.high) <= std::max(begin, zero + other.low),
        "{} is written, but overlaps {} in memory", name, other.name);
  }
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
    MF_USER_CHECK(std::ranges::any_of(scalars_, is_it), "the program has no scalar {}",
                  entry.first);
  }
  return values;
}

const RankPlan& Executor::compile(const Tensors* inputs) {
  if (inputs != nullptr) take_inputs(*inputs);
  return plan_for(inputs != nullptr ? inputs_.size() : 0).plan();
}

// For the forms that the first `given` arguments were last taken in, and the rest as declared.
LoadedPlan& Executor::plan_for(size_t given) {
  std::vector<View> views = default_views_;
  for (size_t i = 0; i < given; ++i) {
    const Argument& argument = arguments_[i];
    if (argument.high == 0) continue;
    views[i].strides = argument.form->strides;
    views[i].misalignment = argument.misalignment / size_of(argument.form->spec.type);
    views[i].is_hidden = argument.is_hidden;
  }
  for (size_t i = given; i < views.size(); ++i) {
    if (views[i].is_its_input) (views[i] = views[*arguments_[i].twin]).is_its_input = true;
  }
  const auto known = plans_.find(views);
  if (known != plans_.end()) return known->second;
  return plans_
      .try_emplace(views, plan_rank(shared_, world_.rank(), views), shared_.graph, tag_,
                   world_.state())
      .first->second;
}

bool Executor::is_hidden(const Argument& argument) const {
  return argument.high > 0 &&
         !world_.state().endpoint.peers()->can_reach(argument.tensor->data().get());
}

// The first run shows how the caller holds its tensors, and so whether to store or to load. It is
// also the last time that this plan can have peers map more memory.
void Executor::settle_with_peers(const Tensors& supplied) {
  WorldState& state = world_.state();
  Peers& peers = *state.endpoint.peers();
  Device& device = state.endpoint.device();
  MF_USER_CHECK(!device.is_capturing(), "the first run of a plan with peers cannot be captured");
  peers.share_arena();
  const std::vector<ValueId> values = shared_.graph.arguments();
  std::vector<ValueId> own;
  for (size_t i = 0; i < values.size(); ++i) {
    const Argument& argument = arguments_[i];
    if (is_hidden(argument) ||
        (argument.high > 0 && argument.form->strides != argument.declared->strides))
      own.push_back(values[i]);
  }
  std::set<ValueId> hidden;
  for (const std::vector<ValueId>& theirs : state.endpoint.group().all_gather_of(own))
    hidden.insert_range(theirs);
  Meetings meetings = plan_meetings(shared_.graph, shared_.segments, shared_.machine, hidden);
  if (meetings != shared_.meetings) {
    shared_.meetings = std::move(meetings);
    latest_ = nullptr;
    plans_.clear();
    note_shown_arguments();
  }
  is_settled_ = true;
  if (peers.reach_arena_at_once()) return;
  state.exposed.at_least(shared_.meetings.scratch_bytes, device);
  // A caller mostly holds one call's results while it makes the next.
  std::vector<Tensor> room;
  try {
    for (size_t i = inputs_.size(); i < arguments_.size(); ++i) {
      if (arguments_[i].is_shown && !supplied.contains(arguments_[i].name))
        room.push_back(output_for(i));
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): this call has what it needs.
  }
  peers.share_arena();
}

Tensors Executor::run(const Tensors& inputs, const Scalars& scalars, const Tensors& supplied,
                      const Workspace& workspace) {
  WorldState& state = world_.state();
  Device& device = state.endpoint.device();
  const ProfilerRange range(device, name_);
  take_inputs(inputs);
  Tensors outputs = supplied;
  for (size_t i = inputs_.size(); i < arguments_.size(); ++i) {
    const std::string& name = arguments_[i].name;
    const auto found = outputs.lower_bound(name);
    take(i, (found != outputs.end() && found->first == name
                 ? found
                 : outputs.emplace_hint(found, name, output_for(i)))
                ->second);
  }
  for (size_t i = inputs_.size(); (!supplied.empty() || has_twins_) && i < arguments_.size(); ++i) {
    const Argument& output = arguments_[i];
    check_apart(output.name, output.tensor->data().get() + output.low, output.high - output.low,
                &output);
  }
  if (workspace.memory)
    check_apart("the workspace", workspace.memory.get(), workspace.bytes, nullptr);

  if (!is_settled_) settle_with_peers(supplied);
  for (Argument& argument : arguments_) {
    const bool now = argument.is_shown && is_hidden(argument);
    if (std::exchange(argument.is_hidden, now) != now) latest_ = nullptr;
  }
  if (latest_ == nullptr) latest_ = &plan_for(arguments_.size());
  const int64_t needed = latest_->plan().workspace_bytes;
  MF_USER_CHECK(!workspace.memory || workspace.bytes >= needed,
                "the workspace has {} bytes, but these tensors need {}", workspace.bytes, needed);
  const std::shared_ptr<std::byte>& scratch =
      workspace.memory ? workspace.memory : state.workspace.at_least(needed, device);
  const std::shared_ptr<std::byte>& exposed =
      state.exposed.at_least(latest_->plan().exposed_bytes, device);
  memories_.clear();
  for (const Argument& argument : arguments_) {
    const std::shared_ptr<std::byte>& data = argument.tensor->data();
    memories_.push_back({data.get() - argument.misalignment, &data});
  }
  memories_.insert(memories_.end(), {{scratch.get(), &scratch}, {exposed.get(), &exposed}});
  latest_->run(checked_scalars(scalars), memories_);
  return outputs;
}

}  // namespace meshfuse
