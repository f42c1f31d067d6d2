#include "device/device.h"

#include <algorithm>

#include "base/check.h"
#include "base/host.h"
#include "base/integer.h"

namespace meshfuse {

std::shared_ptr<std::byte> Device::allocate(int64_t bytes) {
  if (!allocator_) return allocate_in_arena(bytes);
  const std::shared_ptr<void> memory = allocator_(std::max<int64_t>(bytes, 1), stream());
  if (!memory) throw Error(formatted("the allocator has no {} bytes", bytes));
  MF_USER_CHECK(reinterpret_cast<uintptr_t>(memory.get()) % kBufferAlignment == 0,
                "the allocator gave {}, which is not aligned to {} bytes", memory.get(),
                kBufferAlignment);
  return std::static_pointer_cast<std::byte>(memory);
}

std::shared_ptr<std::byte> Device::allocate_in_arena(int64_t bytes) {
  // A GPU's large page.
  constexpr int64_t kBlockUnit = int64_t{2} << 20;
  constexpr int64_t kMostSpareBytes = int64_t{64} << 20;
  if (std::shared_ptr<std::byte> memory = arena_->allocate(bytes)) return memory;
  // Releasing a block is work in the stream, which a graph must not repeat.
  if (!is_capturing()) arena_->trim();
  const int64_t size = round_up(
      std::max({bytes, kBlockUnit, std::min(arena_->bytes() / 4, kMostSpareBytes)}), kBlockUnit);
  arena_->add({new_block(size), size});
  ++blocks_allocated_;
  return arena_->allocate(bytes);
}

}  // namespace meshfuse
