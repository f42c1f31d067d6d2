#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "device/device.h"

namespace meshfuse {

/// What a GPU's memory system would do for a launch.
struct MemoryCounts {
  /// 32-byte sectors that warps' instructions touch, and the bytes that they ask for.
  int64_t sectors_read = 0, bytes_read = 0;
  int64_t sectors_written = 0, bytes_written = 0;
  /// Passes over shared memory beyond those that the accesses' sizes need.
  int64_t bank_conflicts = 0;
  /// Bytes stored into windows, and the runs of consecutive addresses that warps store them in.
  int64_t window_bytes = 0, window_runs = 0;
};

/// Watches one launch's memory accesses, and throws at the first fault.
class Checker {
 public:
  /// One thread's part in an instruction: lanes [first, last) of a vector.
  struct Touch {
    int thread;
    /// Past the kernel's buffers, they come again for each peer.
    int buffer;
    int64_t address;
    int first, last;
  };

  Checker(const Kernel& kernel, const Launch& launch);

  /// A cluster counts as one block, with a copy of each shared array for each of its own.
  void start_block(int64_t block);
  void barrier(int arrived, bool of_cluster);
  /// Checks bounds and alignment, and counts. The touches are in thread order.
  void inspect(const Place& place, const Instruction& instruction, std::span<const Touch> touches,
               bool writes);
  /// Whether the element holds a value. Reading one that does not is only a fault if the value is
  /// used.
  bool read(bool shared, int buffer, int64_t address, int thread);
  void write(bool shared, int buffer, int64_t address, int thread, bool defined);
  /// After a bad id, what was to be read with it may be stored all the same.
  void excuse_undefined() { excused_ = true; }
  /// Throws unless the launch wrote all that it had to.
  MemoryCounts finish() const;

  [[noreturn]] void fail(int thread, const std::string& fault) const;

 private:
  // Who touched an element last, and between which barriers.
  struct Visit {
    int64_t block = -1;
    int32_t epoch = 0;
    // -1 stands for several threads.
    int32_t thread = 0;
  };
  struct Cell {
    Visit writer, reader;
    bool defined = false;
  };

  size_t own_buffer(int buffer) const { return buffer % kernel_.buffers.size(); }
  void count_window_runs(std::span<const Touch> touches, int element_bytes);
  Cell* cell(bool shared, int buffer, int64_t address);
  bool races_with(const Visit& visit, int thread) const;

  const Kernel& kernel_;
  const Launch& launch_;
  // Empty for a buffer that the kernel only reads.
  std::vector<std::vector<Cell>> global_;
  std::vector<std::vector<Cell>> shared_;
  // By address and then buffer. A rank touches little of each peer's.
  std::unordered_map<int64_t, Cell> in_windows_;
  std::vector<int64_t> written_;
  int64_t block_ = 0;
  // Barriers so far, and how many there were by the last one of the whole cluster.
  int32_t epoch_ = 0, cluster_epoch_ = 0;
  bool excused_ = false;
  MemoryCounts counts_;
};

}  // namespace meshfuse
