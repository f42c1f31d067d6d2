#include "device/host/checker.h"

#include <algorithm>
#include <set>

namespace meshfuse {
namespace {

std::string describe(bool shared, int buffer, int64_t address) {
  return formatted("element {} of {} {}", address, shared ? "shared array" : "buffer", buffer);
}

}  // namespace

Checker::Checker(const Kernel& kernel, const Launch& launch)
    : kernel_(kernel),
      launch_(launch),
      shared_(kernel.shared.size() * kernel.cluster),
      written_(kernel.buffers.size()) {
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    const Launch::Buffer& buffer = launch.buffers[i];
    global_.emplace_back(
        kernel.buffers[i].written && !kernel.buffers[i].is_window ? buffer.end - buffer.begin : 0,
        Cell{{}, {}, buffer.writes < 0});
  }
}

void Checker::fail(int thread, const std::string& fault) const {
  throw Error(formatted("host executor: {} (block {}, thread {})", fault, block_, thread));
}

void Checker::start_block(int64_t block) {
  block_ = block;
  epoch_ = cluster_epoch_ = 0;
  for (size_t i = 0; i < shared_.size(); ++i)
    shared_[i].assign(kernel_.shared[i / kernel_.cluster].elements, {});
}

void Checker::barrier(int arrived, bool of_cluster) {
  if (arrived == 0) return;
  if (arrived < kernel_.threads * kernel_.cluster) {
    throw Error(
        formatted("host executor: deadlock: only {} of block {}'s {} threads reach a barrier",
                  arrived, block_, kernel_.threads * kernel_.cluster));
  }
  ++epoch_;
  if (of_cluster) cluster_epoch_ = epoch_;
}

void Checker::inspect(const Place& place, const Instruction& instruction,
                      std::span<const Touch> touches, bool writes) {
  const int size = size_of(instruction.type);
  const int bytes = size * instruction.width;
  if (writes && place.window != kNone) count_window_runs(touches, size);
  std::vector<int64_t> in_warp;
  for (size_t i = 0; i < touches.size(); ++i) {
    const Touch& touch = touches[i];
    const Launch::Buffer bounds =
        place.shared
            ? Launch::Buffer{nullptr, 0, kernel_.shared[touch.buffer / kernel_.cluster].elements}
            : launch_.buffers[own_buffer(touch.buffer)];
    if (touch.address + touch.first < bounds.begin || touch.address + touch.last > bounds.end) {
      fail(touch.thread,
           formatted("out of bounds: {} elements at {}, which holds {} to {}",
                     touch.last - touch.first,
                     describe(place.shared, touch.buffer, touch.address + touch.first),
                     bounds.begin, bounds.end - 1));
    }
    const int64_t start = touch.address * size +
                          (place.shared ? kernel_.shared[touch.buffer / kernel_.cluster].byte_offset
                           : place.window != kNone ? 0
                                                   : reinterpret_cast<intptr_t>(bounds.pointer));
    if (start % bytes != 0) {
      fail(touch.thread, formatted("misaligned: {} bytes at {}", bytes,
                                   describe(place.shared, touch.buffer, touch.address)));
    }
    if (place.shared) {
      in_warp.resize(touch.thread % kWarpSize, -1);
      in_warp.push_back(start);
    } else {
      in_warp.push_back(start / kSectorBytes);
      (writes ? counts_.bytes_written : counts_.bytes_read) +=
          int64_t{size} * (touch.last - touch.first);
    }
    if (i + 1 < touches.size() && touches[i + 1].thread / kWarpSize == touch.thread / kWarpSize)
      continue;
    if (place.shared) {
      counts_.bank_conflicts +=
          std::max(0, shared_memory_passes(in_warp, bytes) - std::max(1, bytes / 4));
    } else {
      std::ranges::sort(in_warp);
      (writes ? counts_.sectors_written : counts_.sectors_read) +=
          std::unique(in_warp.begin(), in_warp.end()) - in_warp.begin();
    }
    in_warp.clear();
  }
}

void Checker::count_window_runs(std::span<const Touch> touches, int element_bytes) {
  using Point = std::tuple<int, int, int64_t>;
  std::set<Point> ends;
  for (const Touch& touch : touches)
    ends.emplace(touch.thread / kWarpSize, touch.buffer, touch.address + touch.last);
  for (const Touch& touch : touches) {
    counts_.window_bytes += int64_t{element_bytes} * (touch.last - touch.first);
    if (!ends.contains({touch.thread / kWarpSize, touch.buffer, touch.address + touch.first}))
      ++counts_.window_runs;
  }
}

Checker::Cell* Checker::cell(bool shared, int buffer, int64_t address) {
  if (shared) return &shared_[buffer][address];
  if (const Kernel::Buffer& own = kernel_.buffers[own_buffer(buffer)]; own.is_window) {
    return own.written
               ? &in_windows_[address * (kMostPeers + 1) * std::ssize(kernel_.buffers) + buffer]
               : nullptr;
  }
  return global_[buffer].empty() ? nullptr
                                 : &global_[buffer][address - launch_.buffers[buffer].begin];
}

// Only a barrier orders two threads, and only a cluster's barrier two blocks.
bool Checker::races_with(const Visit& visit, int thread) const {
  if (visit.block < 0 || visit.block != block_) return visit.block >= 0;
  const bool apart =
      visit.thread >= 0 && visit.thread / kernel_.threads != thread / kernel_.threads;
  return visit.thread != thread && visit.epoch >= (apart ? cluster_epoch_ : epoch_);
}

bool Checker::read(bool shared, int buffer, int64_t address, int thread) {
  Cell* element = cell(shared, buffer, address);
  if (element == nullptr) return true;
  if (races_with(element->writer, thread)) {
    fail(thread, formatted("race: it reads {}, which block {}, thread {} writes",
                           describe(shared, buffer, address), element->writer.block,
                           element->writer.thread));
  }
  if (races_with(element->reader, thread)) {
    element->reader.thread = -1;
  } else {
    element->reader = {block_, epoch_, thread};
  }
  return element->defined;
}

void Checker::write(bool shared, int buffer, int64_t address, int thread, bool defined) {
  Cell* element = cell(shared, buffer, address);
  if (element == nullptr)
    fail(thread, formatted("it writes {}, which is read-only", describe(shared, buffer, address)));
  for (const Visit* visit : {&element->writer, &element->reader}) {
    if (!races_with(*visit, thread)) continue;
    fail(thread, formatted("race: it writes {}, which another thread of block {} {}",
                           describe(shared, buffer, address), visit->block,
                           visit == &element->writer ? "writes" : "reads"));
  }
  if (!shared && !defined && !excused_) {
    fail(thread, formatted("it stores a value read from unwritten memory to {}",
                           describe(shared, buffer, address)));
  }
  if (!shared && element->writer.block < 0) ++written_[own_buffer(buffer)];
  element->writer = {block_, epoch_, thread};
  element->defined = defined;
}

MemoryCounts Checker::finish() const {
  for (size_t i = 0; i < written_.size(); ++i) {
    if (written_[i] == launch_.buffers[i].writes || launch_.buffers[i].writes < 0) continue;
    throw Error(formatted(
        "host executor: output not written as planned: {} elements of buffer {}, where {} were due",
        written_[i], i, launch_.buffers[i].writes));
  }
  return counts_;
}

}  // namespace meshfuse
