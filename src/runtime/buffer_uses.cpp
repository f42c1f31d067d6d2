#include "runtime/rank_passes.h"

namespace meshfuse {

std::pair<size_t, size_t> forked_after(const std::vector<RankPlan::Step>& steps, size_t mark) {
  const auto next = [&](size_t position, StreamStep wanted) {
    while (true) {
      const auto* step = std::get_if<StreamStep>(&steps[++position]);
      if (step != nullptr && *step == wanted) return position;
    }
  };
  // Only the Mark of the chunk before can still be waiting, and its Fork then follows at once.
  size_t fork = next(mark, StreamStep::Fork);
  if (fork == mark + 1) fork = next(fork, StreamStep::Fork);
  return {fork, next(fork, StreamStep::Join)};
}

BufferUses uses_of(const std::vector<RankPlan::Step>& steps, size_t position) {
  const RankPlan::Step& step = steps[position];
  BufferUses uses;
  if (const auto* stream = std::get_if<StreamStep>(&step)) {
    if (*stream != StreamStep::Mark) return uses;
    for (auto [next, join] = forked_after(steps, position); next < join; ++next) {
      BufferUses more = uses_of(steps, next);
      uses.reads.merge(more.reads);
      uses.writes.merge(more.writes);
    }
  } else if (const auto* kernel = std::get_if<KernelStep>(&step)) {
    const LoweredKernel& lowered = kernel->lowered;
    for (size_t k = 0; k < lowered.buffers.size(); ++k)
      (lowered.kernel.buffers[k].written ? uses.writes : uses.reads).insert(lowered.buffers[k]);
  } else if (const auto* calls = std::get_if<LibraryCalls>(&step)) {
    for (const LibraryCalls::Argument& argument : calls->arguments)
      (argument.is_written ? uses.writes : uses.reads).insert(argument.buffer);
  } else if (const auto* meeting = std::get_if<LocalMeeting>(&step)) {
    for (const LocalMeeting::Part& part : meeting->parts) {
      if (part.is_pulled == meeting->closes)
        (part.is_pulled ? uses.reads : uses.writes).insert(part.buffer);
    }
  } else {
    const auto note = [](const std::vector<LocalMessage>& messages, std::set<BufferId>& buffers) {
      for (const LocalMessage& message : messages) {
        if (message.elements > 0) buffers.insert(message.buffer);
      }
    };
    for (const auto& [reshard, messages, collective] : std::get<LocalExchange>(step).parts) {
      note(collective ? std::vector{collective->send} : messages.sends, uses.reads);
      note(collective ? std::vector{collective->receive} : messages.receives, uses.writes);
    }
  }
  return uses;
}

}  // namespace meshfuse
