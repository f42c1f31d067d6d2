// The rules here come of timing blockings on an H100.
#include <bit>

#include "schedule/reduction/parts.h"
#include "schedule/reduction/reduction.h"

namespace meshfuse {
namespace {

// What a thread holds at once. Blocks with less end faster than a GPU can start them.
constexpr int64_t kElementsInThread = 32;
constexpr int64_t kFewestThreads = 128;
constexpr int64_t kUsualThreads = 256;
constexpr int64_t kManyThreads = 512;
// In registers, a longer row leaves room for too few blocks to overlap their loads and stores.
constexpr int64_t kLongestInRegisters = 8192;
// Threads on each multiprocessor that keep memory busy.
constexpr int64_t kBusyThreads = 768;
// The shared memory in which a block's threads may exchange totals.
constexpr int64_t kBytesForTotals = int64_t{32} << 10;

int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
}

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
        parts_(has_columns_ ? 1 : rows.body.parts().constant().value),
        length_(ceil_div(rows.extents.along, parts_)),
        most_unroll_(std::max<int64_t>(1, kElementsInThread / rows.lanes)) {}

  Blocking choose() {
    if (has_columns_) {
      keep_column_totals();
    } else if (rows_.inner == Role::Across) {
      take_rows_side_by_side();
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
  bool is_short_of_threads() {
    return rows_.extents.across * parts_ * along().threads * blocking_.cluster <
           kBusyThreads * gpu_.multiprocessors;
  }

  // The fewest threads that hold `vectors` with up to `unroll` each.
  void spread_along(int64_t vectors, int64_t unroll) {
    along().threads = threads_for(ceil_div(vectors, unroll));
    along().unroll = ceil_div(vectors, along().threads);
  }

  void hold_in_registers() {
    // Neighbouring threads should share sectors, so narrow vectors take as many as are not idle.
    const bool is_narrow = rows_.lanes * rows_.narrowest_bytes < kVectorBytes;
    int64_t threads = std::min<int64_t>(power_of_two_from(length_), is_narrow ? kWarpSize : 4);
    while (is_narrow && 2 * round_up(length_, threads) > 3 * length_) threads /= 2;
    spread_along(length_, std::min(most_unroll_, ceil_div(length_, threads)));
    // A few rows are done sooner by more threads.
    if (is_short_of_threads() && along().threads >= kWarpSize)
      spread_along(length_, ceil_div(length_, kManyThreads));
    across().threads = std::max<int64_t>(1, kFewestThreads / along().threads);
    const int64_t unroll =
        std::max<int64_t>(1, most_unroll_ / (is_narrow ? 2 : 1) / along().unroll);
    if (rows_.extents.across * along().threads >= unroll * kMostThreads * 4 * gpu_.multiprocessors)
      across().unroll = unroll;
  }

  void hold_in_shared_memory() {
    // With three blocks on a multiprocessor, one is nearly always loading.
    const int64_t bytes = length_ * rows_.lanes * std::max(rows_.kept_bytes, 1);
    const int64_t third = gpu_.shared_bytes_per_multiprocessor / 3 - 4096;
    blocking_.cluster =
        std::min<int64_t>(power_of_two_from(ceil_div(bytes, third)), gpu_.cluster_blocks);
    const int64_t own = bytes / blocking_.cluster;
    const int64_t threads = own < third / 3                         ? kUsualThreads
                            : 2 * own < gpu_.shared_bytes_per_block ? kManyThreads
                                                                    : kMostThreads;
    const int64_t vectors = ceil_div(length_, blocking_.cluster);
    along().unroll = std::max<int64_t>(1, most_unroll_ / 2);
    const int64_t steps = ceil_div(vectors, threads * along().unroll);
    along().threads = round_up(ceil_div(vectors, steps * along().unroll), kWarpSize);
    keep_if_it_fits(steps, kept_bytes_in_block(gpu_));
    if (blocking_.keeps_in_shared || steps == 1) return;
    along() = {kManyThreads, most_unroll_};
  }

  void keep_if_it_fits(int64_t steps, int64_t room) {
    const int64_t elements =
        steps * along().unroll * along().threads * across().threads * rows_.lanes;
    blocking_.keeps_in_shared =
        steps > 1 && !rows_.keepable.empty() && elements * rows_.kept_bytes <= room;
  }

  void stream_long_rows() {
    along() = {kUsualThreads, std::min<int64_t>(most_unroll_, 8)};
    const auto has_steps_to_share = [&] {
      return length_ >= 2 * along().threads * along().unroll * blocking_.cluster;
    };
    while (rows_.extents.across * parts_ * blocking_.cluster < 8 * gpu_.multiprocessors &&
           has_steps_to_share() && blocking_.cluster < gpu_.cluster_blocks)
      blocking_.cluster *= 2;
  }

  // Each block loops over rows, alone on its multiprocessor.
  void keep_column_totals() {
    blocking_.cluster =
        std::min<int64_t>(power_of_two_from(ceil_div(length_ * rows_.lanes, kMostColumnsInBlock)),
                          gpu_.cluster_blocks);
    const int64_t vectors = ceil_div(length_, blocking_.cluster);
    spread_along(vectors, ceil_div(vectors, kManyThreads));
    const int64_t rows = ceil_div(rows_.extents.across, rows_.body.parts().constant().value);
    const int64_t totals = along().unroll * rows_.lanes * rows_.total_bytes;
    across().threads =
        std::max<int64_t>({1, kWarpSize / along().threads,
                           std::min({kManyThreads / along().threads, power_of_two_from(rows),
                                     static_cast<int64_t>(std::bit_floor<uint64_t>(
                                         kBytesForTotals / totals / along().threads))})});
    across().unroll = std::clamp<int64_t>(rows / across().threads, 1,
                                          std::max<int64_t>(1, most_unroll_ / along().unroll));
    blocking_.least_resident_blocks = 1;
  }

  // The more neighbouring rows a block takes, the longer its runs of memory. So threads go along
  // rows only as far as the GPU needs more of them, or as it takes to keep a row.
  void take_rows_side_by_side() {
    const bool keeps = rows_.passes > 1;
    along().unroll =
        std::min({length_, keeps ? most_unroll_ : 2 * most_unroll_, int64_t{keeps ? 16 : 8}});
    const int64_t threads = keeps ? kManyThreads : kUsualThreads;
    const int64_t sideways = power_of_two_from(rows_.extents.across);
    const auto wants_more = [&] {
      const int64_t steps = ceil_div(length_, along().unroll * along().threads * blocking_.cluster);
      return steps > 1 && (keeps || is_short_of_threads());
    };
    const int64_t totals = rows_.lanes * rows_.total_bytes;
    const auto grow_threads_to = [&](int64_t most) {
      while (wants_more() && along().threads < most) along().threads *= 2;
    };
    const int64_t line =
        std::min(sideways, ceil_div(kCacheLineBytes, rows_.lanes * rows_.narrowest_bytes));
    grow_threads_to(threads / std::min(sideways, keeps ? line : kWarpSize));
    while (wants_more() && blocking_.cluster < gpu_.cluster_blocks &&
           length_ > (keeps ? 4 : 2) * along().unroll * along().threads * blocking_.cluster)
      blocking_.cluster *= 2;
    grow_threads_to(threads / line);
    across().threads = std::max(std::min(sideways, std::max(kUsualThreads / along().threads, line)),
                                ceil_div(kWarpSize, along().threads));

    const auto bytes_for_totals = [&] {
      const int64_t warps = ceil_div(across().threads * along().threads,
                                     std::max<int64_t>(across().threads, kWarpSize));
      return across().threads * totals *
             ((warps > 1 ? warps : 0) + (blocking_.cluster > 1 ? blocking_.cluster : 0));
    };
    while (bytes_for_totals() > kBytesForTotals)
      (blocking_.cluster > 1 ? blocking_.cluster : along().threads) /= 2;
    if (keeps) {
      keep_if_it_fits(ceil_div(length_, along().unroll * along().threads * blocking_.cluster),
                      kept_bytes_in_block(gpu_) - 2 * kBytesForTotals);
    }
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
