#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/gemm.h"
#include "base/gpu.h"
#include "kernel/kernel.h"

namespace meshfuse {

/// Where kernels report an id out of range. They write it with one instruction.
struct alignas(16) Fault {
  /// 0 until there is a report.
  int64_t site = 0;
  int64_t id = 0;
};

/// One launch's numbers and memory.
struct Launch {
  struct Buffer {
    std::byte* pointer = nullptr;
    /// The addresses that the kernel may touch, in elements.
    int64_t begin = 0, end = 0;
    /// How many different elements it must write. Negative if all hold values already, and any may
    /// change.
    int64_t writes = 0;
  };
  int64_t blocks = 0;
  /// An f64 is held as its bits.
  std::vector<int64_t> arguments;
  std::vector<Buffer> buffers;
  /// In the device's memory.
  const std::byte* table = nullptr;
  /// In staging memory.
  Fault* fault = nullptr;
};

/// A kernel that a device has made ready.
class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;
  virtual void launch(const Launch& launch) const = 0;
};

/// A matrix product that a device's library has made ready.
class LoadedProduct {
 public:
  virtual ~LoadedProduct() = default;
  virtual void run(const std::byte* a, const std::byte* b, const std::byte* bias,
                   std::byte* c) const = 0;
};

/// A point in a device's stream.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool reached() const = 0;
  /// Both must have been reached.
  virtual double microseconds_since(const Event& earlier) const = 0;
};

/// One rank's processor, with one stream of work that runs in order.
class Device {
 public:
  virtual ~Device() = default;

  virtual bool is_host() const = 0;
  /// The hardware's name.
  virtual std::string description() const = 0;
  /// Equal for ranks that share a GPU.
  virtual std::string identity() const = 0;
  virtual GpuProperties properties() const = 0;
  /// The CUstream, with its context made current; null on the host.
  virtual void* stream() = 0;

  /// The memory may be released while work that uses it is still in the stream.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes) = 0;
  /// Host memory that kernels can reach, and that copies in the stream can use without waiting.
  virtual std::shared_ptr<std::byte> allocate_staging(int64_t bytes) = 0;
  /// Between any memories, in the stream.
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;

  /// `source` is the kernel as CUDA. May be called from several threads.
  virtual std::shared_ptr<LoadedKernel> load(const Kernel& kernel, const std::string& source) = 0;

  virtual std::shared_ptr<LoadedProduct> load_product(const Gemm& gemm) = 0;
  virtual std::shared_ptr<Event> record() = 0;
  /// Makes the stream wait for an event of another rank's device of the same kind.
  virtual void wait(const Event& event) = 0;
};

}  // namespace meshfuse
