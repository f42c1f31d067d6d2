// Loading a plan on a device. running.cpp runs it.
#include "runtime/loaded_plan.h"

#include <algorithm>
#include <span>

#include "base/host.h"
#include "base/text.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/pattern.h"
#include "sharding/exchanges.h"

namespace meshfuse {

namespace {

class UserCall : public LoadedCall {
 public:
  UserCall(const Callback& form, Device& device)
      : function_(device.is_host() ? form.on_host : form.on_gpu), device_(device) {}

  void run(const std::vector<std::byte*>& arguments) const override {
    function_(arguments, device_.stream());
  }

 private:
  decltype(Callback::on_gpu) function_;
  Device& device_;
};

}  // namespace

LoadedPlan::LoadedPlan(RankPlan plan, const Graph& graph, int tag, WorldState& state)
    : plan_(std::move(plan)), graph_(graph), tag_(tag), state_(state) {
  compile_missing_kernels();
  for (const RankPlan::Step& step : plan_.steps)
    std::visit([&](const auto& planned) { steps_.push_back(load(planned)); }, step);
  for (const Step& step : steps_) {
    if (const auto* call = std::get_if<KernelCall>(&step.call))
      kernels_.push_back({call->kernel.get(), &call->launch});
  }
  if (gains_from_replays()) replays_.emplace();
}

void LoadedPlan::compile_missing_kernels() {
  std::map<std::string_view, const Kernel*> missing;
  for (const auto& step : plan_.steps) {
    const auto* kernel = std::get_if<KernelStep>(&step);
    if (kernel != nullptr && !state_.kernels.contains(kernel->description.cuda))
      missing[kernel->description.cuda] = &kernel->lowered.kernel;
  }
  const std::vector<std::pair<std::string, const Kernel*>> work(missing.begin(), missing.end());
  std::vector<std::shared_ptr<LoadedKernel>> kernels(work.size());
  parallel_for(std::ssize(work), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      kernels[i] = state_.endpoint.device().load(*work[i].second, work[i].first);
  });
  for (size_t i = 0; i < work.size(); ++i) state_.kernels[work[i].first] = kernels[i];
}

LoadedPlan::Step LoadedPlan::load(const KernelStep& kernel) {
  const LoweredKernel& lowered = kernel.lowered;
  KernelCall step = {&lowered,
                     state_.kernels.at(kernel.description.cuda),
                     {lowered.blocks, lowered.arguments, {}},
                     lowered.kernel.meets()};
  for (size_t k = 0; k < lowered.buffers.size(); ++k) {
    const LocalBuffer& buffer = plan_.buffers[lowered.buffers[k]];
    // A kernel may take each element as several narrower ones.
    const int64_t scale = size_of(buffer.type) / size_of(lowered.kernel.buffers[k].type);
    const auto written = kernel.elements_written.find(lowered.buffers[k]);
    step.launch.buffers.push_back({nullptr, buffer.begin * scale, buffer.end * scale,
                                   written == kernel.elements_written.end() ? 0 : written->second});
  }
  for (const LoweredKernel::SiteSlot& site : lowered.site_slots) {
    const Node& lookup = graph_[site.lookup];
    const std::string place =
        lookup.located(lookup.origin != nullptr ? std::string(lookup.origin->name)
                                                : formatted("{} of {}", lookup.op->name,
                                                            graph_.label(lookup.operands[0])));
    step.launch.arguments[site.slot] = state_.site_number(place, site.extent);
    step.launch.fault = state_.fault_slot();
  }
  if (!lowered.table.empty()) {
    const auto table = std::as_bytes(std::span(lowered.table));
    Device& device = state_.endpoint.device();
    step.table = device.allocate(std::ssize(table));
    // A copy from pageable memory may wait for the stream, with no deadline.
    state_.endpoint.synchronize();
    device.copy(step.table.get(), table.data(), std::ssize(table));
    step.launch.table = step.table.get();
  }
  const Explanation::Step& text = kernel.description;
  return {std::move(step), text.name.empty()
                               ? "wait for peers"
                               : formatted("{} kernel for {}", text.name, join(text.writes))};
}

LoadedPlan::Step LoadedPlan::load(const LibraryCalls& calls) {
  Device& device = state_.endpoint.device();
  const std::string_view op = called_op(graph_[calls.value], graph_);
  const auto* const callback = std::get_if<Callback>(&calls.form);
  MF_USER_CHECK(callback == nullptr || (device.is_host() ? callback->on_host : callback->on_gpu),
                "{}: this world needs its {}", op, device.is_host() ? "on_host" : "on_gpu");
  return {LibraryCall{&calls, callback != nullptr ? std::make_shared<UserCall>(*callback, device)
                                                  : device.load_call(calls.form)},
          formatted("{} for {}", op, graph_.label(calls.value))};
}

std::string LoadedPlan::name_exchange(ValueId reshard) const {
  const Node& target = graph_[reshard];
  const ValueId source = target.operands[0];
  return formatted("the {} of {} in {}",
                   collective_name(graph_[source].layout, target.layout, values_of(target.shape)),
                   graph_.label(target.name.empty() ? source : reshard),
                   state_.endpoint.group().ledger().name_of(tag_));
}

LoadedPlan::Step LoadedPlan::load(StreamStep step) { return {step, "the second stream"}; }

LoadedPlan::Step LoadedPlan::load(const LocalMeeting& meeting) {
  for (const LocalMeeting::Part& part : meeting.parts)
    bytes_from_peers_ += meeting.closes ? part.received * size_of(graph_[part.reshard].type) : 0;
  const std::string name = name_exchange(meeting.parts[0].reshard);
  if (!meeting.closes)
    meeting_tags_.push_back(
        state_.endpoint.peers()->name_meeting(tag_, static_cast<int>(meeting_tags_.size()), name));
  return {&meeting, name};
}

LoadedPlan::Step LoadedPlan::load(const LocalExchange& local) {
  has_messages_ = true;
  ExchangeCall step;
  const auto note = [&](const LocalMessage& message, int64_t size) {
    step.places.emplace_back();
    if (message.elements > 0) step.places.back() = {message.buffer, message.address * size};
  };
  for (const bool sends : {true, false}) {
    for (const auto& [reshard, messages, collective] : local.parts) {
      if (collective) continue;
      const int size = size_of(graph_[reshard].type);
      for (const LocalMessage& message : sends ? messages.sends : messages.receives) {
        (sends ? step.exchange.sends : step.exchange.receives)
            .push_back({message.peer, nullptr, message.elements * size});
        note(message, size);
      }
    }
  }
  for (const auto& [reshard, messages, collective] : local.parts) {
    if (!collective) continue;
    const int size = size_of(graph_[reshard].type);
    const LibraryForm form = library_form(reshard, graph_).value();
    const auto largest = std::ranges::max_element(collective->counts);
    step.exchange.collectives.push_back(
        {collective->kind, collective->ranks,
         static_cast<int>(largest - collective->counts.begin()), nullptr, nullptr, form.type,
         *largest * form.count, form.op,
         elements_with_others(messages.receives, state_.endpoint.group().rank()) * size});
    note(collective->send, size);
    note(collective->receive, size);
  }
  return {std::move(step), name_exchange(local.parts[0].reshard)};
}

// A replay saves the host's time for each launch, but overlaps less with the work before it. So it
// pays where the device would otherwise wait for the host, or has many short steps to overlap.
bool LoadedPlan::gains_from_replays() const {
  // In microseconds, on an H100 and a server's core.
  constexpr double kLaunch = 2.5, kLibraryCall = 5, kReplay = 6, kBytesEach = 3e6;
  constexpr double kManySteps = 12, kShortStep = 20;
  double saved = -kReplay;
  double busy = 0;
  for (const RankPlan::Step& step : plan_.steps) {
    if (std::holds_alternative<LocalMeeting>(step) && state_.endpoint.peers()->has_gates())
      return false;
    if (const auto* kernel = std::get_if<KernelStep>(&step)) {
      saved += kLaunch;
      for (const auto* counts : {&kernel->elements_read, &kernel->elements_written}) {
        for (const auto& [buffer, elements] : *counts)
          busy += static_cast<double>(elements * size_of(plan_.buffers[buffer].type)) / kBytesEach;
      }
    } else if (const auto* calls = std::get_if<LibraryCalls>(&step)) {
      // A user's function is to be called each time.
      if (std::holds_alternative<Callback>(calls->form)) return false;
      saved += kLibraryCall * static_cast<double>(calls->addresses.size());
      for (const LibraryCalls::Argument& argument : calls->arguments)
        busy +=
            static_cast<double>(argument.elements * size_of(plan_.buffers[argument.buffer].type)) /
            kBytesEach;
    }
  }
  const auto steps = static_cast<double>(steps_.size());
  return !has_messages_ && (saved > busy || (steps >= kManySteps && busy < steps * kShortStep));
}

}  // namespace meshfuse
