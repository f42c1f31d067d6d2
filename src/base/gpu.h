#pragma once

namespace meshfuse {

inline constexpr int kWarpSize = 32;
/// The most that one instruction moves for a thread.
inline constexpr int kVectorBytes = 16;
/// The unit in which global memory is read and written.
inline constexpr int kSectorBytes = 32;
inline constexpr int kCacheLineBytes = 128;
inline constexpr int kMostThreads = 1024;

/// What schedulers know of a GPU. The defaults are an H100's.
struct GpuProperties {
  int multiprocessors = 132;
  int shared_bytes_per_block = 227 * 1024;
  int shared_bytes_per_multiprocessor = 228 * 1024;
  int threads_per_multiprocessor = 2048;
  /// The most blocks in a cluster; 1 before sm_90.
  int cluster_blocks = 8;
  /// Whether cuDNN is there for attention.
  int fuses_attention = 1;
  /// At the memory's peak.
  int gigabytes_per_second = 3352;
};

}  // namespace meshfuse
