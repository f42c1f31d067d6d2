#include "runtime/replays.h"

#include <algorithm>

namespace meshfuse {
namespace {

// One plan may serve every layer of a model.
constexpr size_t kMostEntries = 512;

bool are_alike(const Launch& a, const Launch& b) {
  const auto same_window = [](const Meeting::Window& x, const Meeting::Window& y) {
    return x.address == y.address && x.shifts == y.shifts;
  };
  return a.arguments == b.arguments &&
         std::ranges::equal(a.buffers, b.buffers, {}, &Launch::Buffer::pointer,
                            &Launch::Buffer::pointer) &&
         std::ranges::equal(a.meeting.windows, b.meeting.windows, same_window);
}

}  // namespace

bool Replays::run(Device& device, const std::vector<std::byte*>& library_pointers,
                  const std::vector<Kernel>& kernels,
                  const std::function<void(bool records)>& work) {
  const auto known = entries_.find(library_pointers);
  if (known == entries_.end()) {
    if (entries_.size() == kMostEntries) entries_.clear();
    entries_.try_emplace(library_pointers);
    work(false);
    return false;
  }
  auto& [recording, launches] = known->second;
  if (!recording) {
    recording = device.take_down([&] { work(true); });
    for (const Kernel& each : kernels) launches.push_back(*each.launch);
  }
  for (size_t k = 0; k < kernels.size(); ++k) {
    if (!are_alike(launches[k], *kernels[k].launch))
      recording->change(k, *kernels[k].kernel, launches[k] = *kernels[k].launch);
  }
  recording->replay();
  return true;
}

}  // namespace meshfuse
