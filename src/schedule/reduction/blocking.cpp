// The rules here come of timing blockings on an H100.
#include <bit>

#include "schedule/reduction/parts.h"
#include "schedule/reduction/reduction.h"

namespace meshfuse {
namespace {

constexpr int64_t kFewestThreads = 128;
constexpr int64_t kUsualThreads = 256;
constexpr int64_t kManyThreads = 512;
// In registers, a longer row leaves room for too few blocks to overlap their loads and stores.
constexpr int64_t kLongestInRegisters = 8192;
// Threads on each multiprocessor that keep memory busy.
constexpr int64_t kBusyThreads = 768;
// The same in bytes, where they all wait for their loads together. Fetching more ahead only hurts.
constexpr int64_t kBusyBytes = int64_t{48} << 10;
// The threads that a multiprocessor has registers for, at the 48 each that a norm takes.
constexpr int64_t kThreadsInRegisters = 1344;
// What a thread loads of each tensor at once.
constexpr int64_t kBytesInThread = 64;
// The shared memory in which a block's threads may exchange totals.
constexpr int64_t kBytesForTotals = int64_t{32} << 10;

// Whole warps, or a part of one that divides it.
int64_t threads_for(int64_t count) {
  return count <= kWarpSize ? power_of_two_from(count) : round_up(count, kWarpSize);
}

class BlockingChooser {
 public:
  BlockingChooser(const RowGeometry& rows, const GpuProperties& gpu)
      : rows_(rows),
        gpu_(gpu),
        has_columns_(rows.body.reduces(Role::Across)),
        parts_(has_columns_ || rows.has_parts_abreast ? 1 : rows.body.parts().constant().value),
        length_(ceil_div(rows.extents.along, parts_)),
        most_unroll_(std::max<int64_t>(1, kElementsInThread / rows.lanes)) {
    // What is read once stays packed until it is used.
    if (rows.passes == 1 && !has_columns_)
      most_unroll_ = std::max(most_unroll_, kBytesInThread / (rows.lanes * rows.narrowest_bytes));
  }

  Blocking choose() {
    if (has_columns_) {
      keep_column_totals();
    } else if (rows_.inner == Role::Across) {
      rows_.is_held_side_by_side ? hold_side_by_side()
      : rows_.passes > 1         ? keep_side_by_side()
                                 : stream_side_by_side();
    } else if (length_ * rows_.lanes <= (parts_ > 1 ? kElementsInPart : kLongestInRegisters)) {
      hold_in_registers();
    } else if (rows_.passes > 1) {
      hold_in_shared_memory();
    } else {
      stream_long_rows();
    }
    return blocking_;
  }

 private:
  Blocking::Side& across() { return blocking_.sides.across; }
  Blocking::Side& along() { return blocking_.sides.along; }

  // Whether the threads that the rows make so far leave the GPU short of work.
  bool is_short_of_threads(int64_t waves = 1) {
    return rows_.extents.across * parts_ * along().threads * blocking_.cluster <
           waves * kBusyThreads * gpu_.multiprocessors;
  }

  // The fewest threads that hold `vectors` with up to `unroll` each.
  void spread_along(int64_t vectors, int64_t unroll) {
    along().threads = threads_for(ceil_div(vectors, unroll));
    along().unroll = ceil_div(vectors, along().threads);
  }

  void hold_in_registers() {
    // Neighbouring threads should share sectors, so narrow vectors take as many as are not idle.
    const bool is_narrow = rows_.lanes * rows_.narrowest_bytes < kVectorBytes;
    // Rows that are written need longer runs than rows that are only read.
    const int64_t wanted = is_narrow ? kWarpSize : rows_.passes > 1 ? 16 : 4;
    int64_t threads = std::min(power_of_two_from(length_), wanted);
    const int64_t vector_bytes = rows_.lanes * rows_.narrowest_bytes;
    const auto least_busy_tenths = [&] {
      return threads / 2 * vector_bytes >= kVectorBytes ? 8 : 7;
    };
    while (is_narrow && least_busy_tenths() * round_up(length_, threads) > 10 * length_)
      threads /= 2;
    spread_along(length_, std::min(most_unroll_, ceil_div(length_, threads)));
    // A few rows are done sooner by more threads.
    if (is_short_of_threads() && along().threads >= kWarpSize)
      spread_along(length_, ceil_div(length_, kManyThreads));
    across().threads = std::max<int64_t>(1, kFewestThreads / along().threads);
    const int64_t unroll = std::max<int64_t>(
        1, most_unroll_ / (is_narrow && rows_.narrowest_bytes > 1 ? 2 : 1) / along().unroll);
    if (rows_.extents.across * along().threads >= unroll * kMostThreads * 4 * gpu_.multiprocessors)
      across().unroll = unroll;
  }

  // With three blocks on a multiprocessor, one is nearly always loading.
  int64_t cluster_to_keep(int64_t bytes) const {
    const int64_t third = gpu_.shared_bytes_per_multiprocessor / 3 - 4096;
    return std::min<int64_t>(power_of_two_from(ceil_div(bytes, third)), gpu_.cluster_blocks);
  }

  void hold_in_shared_memory() {
    const int64_t bytes = length_ * rows_.lanes * std::max(rows_.kept_bytes, 1);
    blocking_.cluster = cluster_to_keep(bytes);
    // A few rows are done sooner by more blocks.
    while (blocking_.cluster < gpu_.cluster_blocks &&
           2 * rows_.extents.across * parts_ * blocking_.cluster <= gpu_.multiprocessors &&
           length_ * rows_.lanes > kLongestInRegisters * blocking_.cluster)
      blocking_.cluster *= 2;
    const int64_t resident = gpu_.shared_bytes_per_multiprocessor * blocking_.cluster / bytes;
    const int64_t vectors = ceil_div(length_, blocking_.cluster);
    along().unroll = std::clamp<int64_t>(most_unroll_ / 2, 1, 4);
    const bool is_one_step = vectors <= kManyThreads * along().unroll;
    const int64_t threads = resident <= 1 ? kMostThreads
                            : is_one_step
                                ? kManyThreads
                                : std::clamp(kThreadsInRegisters / resident / kWarpSize * kWarpSize,
                                             kUsualThreads, kManyThreads);
    const int64_t fewest_steps = ceil_div(vectors, threads * along().unroll);
    along().threads = round_up(ceil_div(vectors, fewest_steps * along().unroll), kWarpSize);
    keep_if_it_fits(kept_bytes_in_block(gpu_));
    if (!blocking_.keeps_in_shared && steps() > 1) along() = {kManyThreads, most_unroll_};
  }

  void keep_if_it_fits(int64_t room) {
    const int64_t elements =
        steps() * along().unroll * along().threads * across().threads * rows_.lanes;
    blocking_.keeps_in_shared =
        steps() > 1 && !rows_.keepable.empty() && elements * rows_.kept_bytes <= room;
  }

  void stream_long_rows() {
    along() = {kUsualThreads, std::min<int64_t>(most_unroll_, 8)};
    const auto has_steps_to_share = [&] {
      return length_ >= 2 * along().threads * along().unroll * blocking_.cluster;
    };
    while (rows_.extents.across * parts_ * blocking_.cluster < 8 * gpu_.multiprocessors &&
           has_steps_to_share() && blocking_.cluster < gpu_.cluster_blocks)
      blocking_.cluster *= 2;
    // The last of a few steps is to be as full as the others.
    if (steps() <= 8)
      along().threads =
          round_up(ceil_div(length_, steps() * along().unroll * blocking_.cluster), kWarpSize);
  }

  // Each block loops over rows, and all are resident at once.
  void keep_column_totals() {
    blocking_.cluster =
        std::min<int64_t>(power_of_two_from(ceil_div(length_ * rows_.lanes, kMostColumnsInBlock)),
                          gpu_.cluster_blocks);
    const int64_t vectors = ceil_div(length_, blocking_.cluster);
    const int64_t resident = blocks_with_columns(length_ * rows_.lanes);
    const int64_t threads = kManyThreads / resident;
    // Few threads for a row spend less on combining, and a power of two of them fills the block.
    if (resident > 1) {
      along().threads = std::clamp(power_of_two_from(ceil_div(vectors, 3)),
                                   std::min<int64_t>(power_of_two_from(vectors), 16), threads);
      along().unroll = ceil_div(vectors, along().threads);
    } else {
      spread_along(vectors, ceil_div(vectors, threads));
    }
    const int64_t rows = ceil_div(rows_.extents.across, rows_.body.parts().constant().value);
    const int64_t totals = along().threads * along().unroll * rows_.lanes * rows_.total_bytes;
    across().threads = std::min({threads / along().threads, power_of_two_from(rows),
                                 kept_bytes_in_block(gpu_) / 2 / totals});
    across().threads =
        round_up(std::max<int64_t>(across().threads, 1), ceil_div(kWarpSize, along().threads));
    // Each row also takes registers for its addresses and its totals, of which two blocks have few.
    const int64_t vector_bytes = rows_.lanes * rows_.narrowest_bytes;
    const int64_t held = std::min(most_unroll_, kBytesInThread / vector_bytes);
    const int64_t most_rows = std::clamp<int64_t>(
        held / along().unroll, 1, resident > 1 && vector_bytes == kVectorBytes ? 2 : 8);
    across().unroll = std::clamp<int64_t>(rows / across().threads, 1, most_rows);
    blocking_.least_resident_blocks = static_cast<int>(resident);
    const int64_t vectors_in_round = resident * across().threads * across().unroll * vectors;
    blocking_.prefetches = vectors_in_round * rows_.lanes * rows_.kept_bytes < kBusyBytes;
  }

  // Threads side by side for a cache line of rows, or for all if there are fewer.
  int64_t threads_for_a_line() const {
    return std::min(power_of_two_from(rows_.extents.across),
                    ceil_div(kCacheLineBytes, rows_.lanes * rows_.narrowest_bytes));
  }

  int64_t steps() {
    return ceil_div(length_, along().unroll * along().threads * blocking_.cluster);
  }

  // The more neighbouring rows a block takes, the longer its runs of memory. So threads go along
  // rows only as far as the GPU needs more of them.
  void stream_side_by_side() {
    const int64_t in_flight = (rows_.is_ragged ? 4 : 8) * kVectorBytes;
    along().unroll = std::clamp<int64_t>(
        in_flight / (rows_.lanes * std::max(rows_.kept_bytes, rows_.narrowest_bytes)), 1,
        std::min<int64_t>(length_, 16));
    int64_t widest = std::min(power_of_two_from(rows_.extents.across), kUsualThreads);
    while (widest > threads_for_a_line() &&
           7 * round_up(rows_.extents.across, widest) > 8 * rows_.extents.across)
      widest /= 2;
    const auto grow = [&](int64_t& count, int64_t most, int64_t fewest_steps, int64_t waves) {
      while (count < most && steps() > fewest_steps && is_short_of_threads(waves)) count *= 2;
    };
    while (along().threads * widest < kFewestThreads && steps() > 1) along().threads *= 2;
    grow(along().threads, kUsualThreads / std::min<int64_t>(widest, kWarpSize), 1, 1);
    grow(along().threads, kUsualThreads / std::min<int64_t>(widest, kWarpSize), 4, 4);
    grow(blocking_.cluster, gpu_.cluster_blocks, 2, 1);
    grow(along().threads, kUsualThreads / threads_for_a_line(), 1, 1);
    fill_across(std::min(widest, kUsualThreads / along().threads));
  }

  // Each thread holds part of a row or a few in registers.
  void hold_side_by_side() {
    const int64_t line = std::min({threads_for_a_line(), rows_.run_threads, int64_t{kWarpSize}});
    const bool takes_two_registers = rows_.narrowest_bytes > 4 || rows_.keepable.size() > 1;
    const int64_t unroll = std::max<int64_t>(1, most_unroll_ / (takes_two_registers ? 2 : 1));
    blocking_.cluster = std::min<int64_t>(
        power_of_two_from(ceil_div(length_ * line, kManyThreads * unroll)), gpu_.cluster_blocks);
    const int64_t share = ceil_div(length_, blocking_.cluster);
    // A warp stays within a short run, as its next rows lie beside it.
    const int64_t wanted = std::max(ceil_div(share, unroll),
                                    kWarpSize / std::min(rows_.run_threads, int64_t{kWarpSize}));
    along().threads = std::min(threads_for(wanted * line), int64_t{kMostThreads}) / line;
    along().unroll = std::min(unroll, ceil_div(share, along().threads));
    const int64_t room =
        static_cast<int64_t>(std::bit_floor<uint64_t>(kUsualThreads / along().threads));
    fill_across(std::max(line, std::min(power_of_two_from(rows_.extents.across), room)));
    if (!is_short_of_threads(8))
      across().unroll = std::max<int64_t>(1, 8 / (along().unroll * rows_.lanes));
    blocking_.least_resident_blocks =
        static_cast<int>(std::min<int64_t>(kMostThreads / (along().threads * across().threads), 4));
  }

  // Combining costs a thread the same however few rows it has, so it gets many, in shared memory.
  void keep_side_by_side() {
    const int64_t line = threads_for_a_line();
    const int64_t bytes = length_ * line * rows_.lanes * std::max(rows_.kept_bytes, 1);
    blocking_.cluster = cluster_to_keep(bytes);
    along().unroll = std::min(length_, std::min<int64_t>(most_unroll_, 8));
    const int64_t most_threads =
        (bytes / blocking_.cluster > kept_bytes_in_block(gpu_) / 2 ? kMostThreads : kUsualThreads) /
        line;
    while (along().threads < most_threads && steps() > (is_short_of_threads() ? 1 : 4))
      along().threads *= 2;
    int64_t across =
        std::min(power_of_two_from(rows_.extents.across), kUsualThreads / along().threads);
    const int64_t kept_by_thread = steps() * along().unroll * rows_.lanes * rows_.kept_bytes;
    const int64_t most_kept = gpu_.shared_bytes_per_multiprocessor / 4;
    while (steps() > 1 && across > line && across * along().threads * kept_by_thread > most_kept)
      across /= 2;
    fill_across(std::max(line, across));
    keep_if_it_fits(kept_bytes_in_block(gpu_) - 2 * kBytesForTotals);
  }

  // Makes whole warps, whose totals fit in shared memory.
  void fill_across(int64_t threads) {
    across().threads = std::max(threads, ceil_div(kWarpSize, along().threads));
    const auto bytes_for_totals = [&] {
      const int64_t warps =
          std::min(along().threads, across().threads * along().threads / kWarpSize);
      const int64_t slots =
          (warps > 1 ? warps : 0) + (blocking_.cluster > 1 ? blocking_.cluster : 0);
      return across().threads * rows_.lanes * rows_.total_bytes * slots;
    };
    while (bytes_for_totals() > kBytesForTotals)
      (blocking_.cluster > 1 ? blocking_.cluster : along().threads) /= 2;
  }

  const RowGeometry& rows_;
  const GpuProperties& gpu_;
  bool has_columns_;
  int64_t parts_;
  // Of a row or a part, in the units of its axis.
  int64_t length_;
  int64_t most_unroll_;
  Blocking blocking_;
};

}  // namespace

Blocking choose_blocking(const RowGeometry& rows, const GpuProperties& gpu) {
  return BlockingChooser(rows, gpu).choose();
}

}  // namespace meshfuse
