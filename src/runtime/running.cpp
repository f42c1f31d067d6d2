// Running a loaded plan on a call's memory.
#include <algorithm>
#include <bit>

#include "runtime/loaded_plan.h"
#include "runtime/rank_passes.h"

namespace meshfuse {

const LoadedPlan::Memory& LoadedPlan::memory_of(BufferId buffer) const {
  const size_t last = memories_->size() - 1;
  buffer = plan_.buffers[buffer].lodges_in.value_or(buffer);
  return (*memories_)[plan_.buffers[buffer].exposed_at ? last : std::min<size_t>(buffer, last - 1)];
}

std::byte* LoadedPlan::start_of(BufferId buffer) const {
  if (const std::optional<int> window = plan_.buffers[buffer].window)
    return state_.endpoint.peers()->slots_for(*window);
  return memory_of(buffer).start + plan_.workspace_offsets[buffer];
}

void LoadedPlan::run(const std::map<ValueId, Number>& scalars,
                     const std::vector<Memory>& memories) {
  memories_ = &memories;
  Device& device = state_.endpoint.device();
  const bool is_captured = device.is_capturing();
  if (is_captured) hold_for_capture();
  fill_in(scalars);
  Group& group = state_.endpoint.group();
  group.set_wait(&group.ledger().name_of(tag_));
  const AtExit stop_waiting([&] { group.set_wait(nullptr); });
  if (replays_ && !is_captured && !state_.before_step) {
    if (replays_->run(device, library_pointers_, kernels_, [this](bool records) {
          run_steps(records ? side_by_side() : std::vector<bool>());
        }))
      ++state_.replays;
  } else {
    run_steps();
  }
  state_.launches += std::ssize(kernels_);
  state_.endpoint.count_received(bytes_from_peers_);
  if (Peers* const peers = state_.endpoint.peers()) peers->check();
}

void LoadedPlan::hold_for_capture() const {
  MF_USER_CHECK(!has_messages_ || state_.endpoint.messenger() == "nccl",
                "a call that exchanges messages by transport {} cannot be captured",
                state_.endpoint.messenger());
  std::vector<std::shared_ptr<std::byte>> held;
  for (const Memory& memory : *memories_) held.push_back(*memory.owner);
  for (const Step& step : steps_) {
    if (const auto* call = std::get_if<KernelCall>(&step.call)) held.push_back(call->table);
    if (const auto* call = std::get_if<LibraryCall>(&step.call))
      held.emplace_back(call->loaded, nullptr);
  }
  state_.endpoint.device().keep_for_capture(held);
}

void LoadedPlan::fill_in(const std::map<ValueId, Number>& scalars) {
  library_pointers_.clear();
  Meeting meeting = {};
  auto tag = meeting_tags_.begin();
  for (Step& step : steps_) {
    if (auto* kernel = std::get_if<KernelCall>(&step.call)) {
      fill_in(*kernel, scalars);
      if (kernel->meets) kernel->launch.meeting = meeting;
    } else if (const auto* call = std::get_if<LibraryCall>(&step.call);
               call != nullptr && replays_) {
      for (const LibraryCalls::Argument& argument : call->planned->arguments)
        library_pointers_.push_back(start_of(argument.buffer));
    } else if (const auto* end = std::get_if<const LocalMeeting*>(&step.call);
               end != nullptr && !(*end)->closes) {
      const Peers& peers = *state_.endpoint.peers();
      meeting = peers.meeting((*end)->peers, *tag++);
      meeting.only_loads =
          std::ranges::all_of((*end)->parts, &LocalMeeting::Part::is_pulled) ? 1 : 0;
      for (const LocalMeeting::Part& part : (*end)->parts)
        meeting.windows[meeting.window_count++] = peers.window(start_of(part.buffer));
    }
  }
}

// None if the step must run alone.
std::optional<std::vector<LoadedPlan::Touch>> LoadedPlan::touched_by(size_t step) const {
  const auto* const kernel = std::get_if<KernelCall>(&steps_[step].call);
  const auto* const library = std::get_if<LibraryCall>(&steps_[step].call);
  if (kernel != nullptr ? kernel->meets : library == nullptr || library->loaded->shares_scratch())
    return std::nullopt;
  std::vector<Touch> touched;
  const BufferUses uses = uses_of(plan_.steps, step);
  for (const std::set<BufferId>* ids : {&uses.reads, &uses.writes}) {
    for (const BufferId id : *ids) {
      const LocalBuffer& buffer = plan_.buffers[id];
      if (buffer.window) return std::nullopt;
      touched.push_back({start_of(id) + buffer.begin * size_of(buffer.type),
                         start_of(id) + buffer.end * size_of(buffer.type), ids == &uses.writes});
    }
  }
  return touched;
}

// For each step, whether it can join the run of steps before it. New pointers keep that true, since
// only an output that goes into an input may overlap another argument.
std::vector<bool> LoadedPlan::side_by_side() const {
  constexpr size_t kMostTouches = 64;
  std::vector<bool> are_beside;
  std::optional<std::vector<Touch>> together;
  const auto clashes = [&](const Touch& a) {
    return std::ranges::any_of(*together, [&](const Touch& b) {
      return (a.is_written || b.is_written) && a.begin < b.end && b.begin < a.end;
    });
  };
  for (size_t step = 0; step < steps_.size(); ++step) {
    const std::optional<std::vector<Touch>> own = touched_by(step);
    are_beside.push_back(own && together && together->size() < kMostTouches &&
                         std::ranges::none_of(*own, clashes));
    if (are_beside.back()) {
      together->append_range(*own);
    } else {
      together = own;
    }
  }
  return are_beside;
}

// A checked world shows a race between the streams by taking both extremes: odd ranks run what is
// on the second stream as early as it may, and even ones as late.
void LoadedPlan::run_steps(const std::vector<bool>& are_beside) {
  Device& device = state_.endpoint.device();
  const bool forks_early = state_.options.checked && state_.endpoint.group().rank() % 2 == 1;
  marks_.clear();
  const AtExit leave_second_stream([&] { device.use_second_stream(false); });
  for (size_t step = 0; step < steps_.size(); ++step) {
    const auto& call = steps_[step].call;
    if (!are_beside.empty() && !std::holds_alternative<const LocalMeeting*>(call))
      device.start_step(are_beside[step]);
    const auto* const stream = forks_early ? std::get_if<StreamStep>(&call) : nullptr;
    if (stream == nullptr || *stream == StreamStep::Mark) run_step(step);
    if (stream == nullptr) continue;
    if (*stream == StreamStep::Mark) {
      for (auto [next, join] = forked_after(plan_.steps, step); next <= join; ++next)
        run_step(next);
    } else {
      while (!std::holds_alternative<StreamStep>(steps_[++step].call)) {
      }
    }
  }
}

void LoadedPlan::run_step(size_t position) {
  const auto& [call, name] = steps_[position];
  Peers* const peers = state_.endpoint.peers();
  const ProfilerRange range(state_.endpoint.device(), name);
  if (state_.before_step && !is_forked_) {
    const auto* const meeting = std::get_if<const LocalMeeting*>(&call);
    if (meeting != nullptr) is_in_meeting_ = !(*meeting)->closes;
    const bool computes =
        std::holds_alternative<KernelCall>(call) || std::holds_alternative<LibraryCall>(call);
    state_.before_step(!computes || is_in_meeting_);
  }
  if (const auto* kernel = std::get_if<KernelCall>(&call)) {
    kernel->kernel->launch(kernel->launch);
  } else if (const auto* library = std::get_if<LibraryCall>(&call)) {
    run(*library);
  } else if (const auto* exchange = std::get_if<ExchangeCall>(&call)) {
    run(*exchange, name);
  } else if (const auto* stream = std::get_if<StreamStep>(&call)) {
    run(*stream);
  } else {
    // The host executor waits for its peers within the kernels that follow.
    state_.endpoint.group().set_wait(&name);
    peers->has_gates() ? peers->pass_gate(name) : peers->check();
  }
}

void LoadedPlan::run(StreamStep step) {
  Device& device = state_.endpoint.device();
  if (step == StreamStep::Mark) return marks_.push_back(device.record());
  if (step == StreamStep::Join) marks_.push_front(device.record());
  device.use_second_stream(is_forked_ = step == StreamStep::Fork);
  device.wait(*marks_.front());
  marks_.pop_front();
}

void LoadedPlan::fill_in(KernelCall& step, const std::map<ValueId, Number>& scalars) const {
  for (size_t k = 0; k < step.launch.buffers.size(); ++k)
    step.launch.buffers[k].pointer = start_of(step.lowered->buffers[k]);
  for (const LoweredKernel::ScalarSlot& slot : step.lowered->scalar_slots) {
    const Number& value = scalars.at(slot.scalar);
    const double part = slot.imaginary ? as_complex(value).imag() : as_complex(value).real();
    step.launch.arguments[slot.slot] = std::holds_alternative<int64_t>(value)
                                           ? std::get<int64_t>(value)
                                           : std::bit_cast<int64_t>(part);
  }
}

void LoadedPlan::run(const LibraryCall& step) const {
  std::vector<std::byte*> pointers(step.planned->arguments.size());
  for (const std::vector<int64_t>& addresses : step.planned->addresses) {
    for (size_t k = 0; k < pointers.size(); ++k) {
      const BufferId buffer = step.planned->arguments[k].buffer;
      pointers[k] = start_of(buffer) + addresses[k] * size_of(plan_.buffers[buffer].type);
    }
    step.loaded->run(pointers);
  }
}

void LoadedPlan::run(const ExchangeCall& step, const std::string& name) {
  Exchange exchange = step.exchange;
  auto place = step.places.begin();
  const auto fill = [&](std::shared_ptr<std::byte>& data) {
    if (const auto& next = *place++)
      data = {*memory_of(next->first).owner, start_of(next->first) + next->second};
  };
  for (Message& message : exchange.sends) fill(message.data);
  for (Message& message : exchange.receives) fill(message.data);
  for (Collective& collective : exchange.collectives) {
    fill(collective.send);
    fill(collective.receive);
  }
  state_.endpoint.exchange(std::move(exchange), name);
}

}  // namespace meshfuse
