#include "runtime/buffer_uses.h"

namespace meshfuse {

BufferUses uses_of(const RankPlan::Step& step) {
  BufferUses uses;
  if (const auto* kernel = std::get_if<KernelStep>(&step)) {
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
