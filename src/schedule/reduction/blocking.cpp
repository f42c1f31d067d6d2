#include <bit>

#include "schedule/reduction/parts.h"
#include "schedule/reduction/reduction.h"

namespace meshfuse {
namespace {

constexpr int64_t kElementsInThread = 32;
constexpr int64_t kFewestThreads = 128;

int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
}

// Whole warps, or a part of one that divides it.
int64_t threads_for(int64_t count) {
  return count <= kWarpSize ? power_of_two_from(count) : round_up(count, kWarpSize);
}

Blocking along_memory(const RowGeometry& rows, int64_t vectors, const GpuProperties& gpu) {
  Blocking blocking;
  auto& [across, along] = blocking.sides;
  const bool columns = rows.body.reduces(Role::Across);
  const int64_t most_unroll = std::max<int64_t>(1, (columns ? 16 : kElementsInThread) / rows.lanes);
  const int64_t in_block = columns ? kMostColumnsInBlock / rows.lanes : 512 * most_unroll;
  if (rows.passes > 1 || columns) {
    blocking.cluster =
        std::min<int64_t>(power_of_two_from(ceil_div(vectors, in_block)), gpu.cluster_blocks);
    const int64_t each = ceil_div(vectors, blocking.cluster);
    along.unroll = std::min(most_unroll, ceil_div(each, 4));
    along.threads = std::min<int64_t>(threads_for(ceil_div(each, along.unroll)), kMostThreads);
    along.unroll = ceil_div(each, along.threads);
    if (along.unroll > most_unroll && !columns) {
      along = {512, most_unroll};
      blocking.keeps_in_shared = !rows.keepable.empty() &&
                                 round_up(each, 512 * most_unroll) * rows.lanes * rows.kept_bytes <=
                                     kept_bytes_in_block(gpu);
    }
  } else {
    along.unroll = std::min<int64_t>(4, ceil_div(vectors, 4));
    along.threads = std::min<int64_t>(threads_for(ceil_div(vectors, along.unroll)), 256);
    const int64_t blocks = rows.extents.across * rows.body.parts().constant().value;
    while (blocking.cluster < gpu.cluster_blocks &&
           blocks * blocking.cluster < 8 * gpu.multiprocessors && vectors > 4096 * blocking.cluster)
      blocking.cluster *= 2;
  }
  across.threads = std::max<int64_t>(1, kFewestThreads / along.threads);
  return blocking;
}

Blocking across_memory(const RowGeometry& rows, int64_t length, const GpuProperties& gpu) {
  Blocking blocking;
  auto& [across, along] = blocking.sides;
  along.unroll =
      std::min(std::max<int64_t>(1, kElementsInThread / rows.lanes), std::min<int64_t>(length, 8));
  along.threads = std::min<int64_t>(power_of_two_from(ceil_div(length, along.unroll)), 32);
  across.threads = std::min(power_of_two_from(rows.extents.across), 256 / along.threads);
  along.threads =
      std::max(along.threads, std::min(power_of_two_from(ceil_div(length, along.unroll)),
                                       (rows.passes > 1 ? 512 : 256) / across.threads));
  across.threads =
      std::max(across.threads, kWarpSize / std::min<int64_t>(along.threads, kWarpSize));
  const int64_t blocks =
      ceil_div(rows.extents.across, across.threads) * rows.body.parts().constant().value;
  const int64_t at_once = along.threads * along.unroll;
  while (blocking.cluster < gpu.cluster_blocks &&
         (rows.passes > 1 ? length > at_once * blocking.cluster
                          : blocks * blocking.cluster < 8 * gpu.multiprocessors &&
                                length > 4 * at_once * blocking.cluster))
    blocking.cluster *= 2;
  const int64_t each = round_up(ceil_div(length, blocking.cluster), at_once);
  blocking.keeps_in_shared =
      rows.passes > 1 && each > at_once && !rows.keepable.empty() &&
      each * across.threads * rows.lanes * rows.kept_bytes <= kept_bytes_in_block(gpu) - 32768;
  return blocking;
}

}  // namespace

Blocking choose_blocking(const RowGeometry& rows, const GpuProperties& gpu) {
  const int64_t parts = rows.body.reduces(Role::Across) ? 1 : rows.body.parts().constant().value;
  const int64_t length = ceil_div(rows.extents.along, parts);
  Blocking b = rows.inner == Role::Along ? along_memory(rows, length, gpu)
                                         : across_memory(rows, length, gpu);
  return b;
}

}  // namespace meshfuse
