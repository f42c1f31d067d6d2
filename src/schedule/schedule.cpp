#include "schedule/schedule.h"

namespace meshfuse {

void verify(const Schedule& schedule, const Body& body) {
  std::vector<int> done(body.accesses.size());
  const LoopDomain& first = schedule.stages.at(0).loop;
  for (const Stage& stage : schedule.stages) {
    MF_ASSERT(stage.loop.count(Binding::Block) == first.count(Binding::Block));
    MF_ASSERT(stage.loop.count(Binding::Thread) == first.count(Binding::Thread));
    for (const int access : stage.accesses) {
      MF_ASSERT(body.accesses[access].is_store != stage.copies(body));
      ++done[access];
    }
  }
  for (size_t i = 0; i < done.size(); ++i)
    MF_ASSERT(body.accesses[i].is_store ? done[i] == 1 : done[i] <= 1);
}

}  // namespace meshfuse
