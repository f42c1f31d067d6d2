#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/check.h"
#include "base/gpu.h"
#include "base/library_forms.h"
#include "device/arena.h"
#include "kernel/kernel.h"
#include "kernel/meeting.h"
#include "meshfuse/world.h"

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
    /// For a window: its address in the first peer's slot.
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
  Meeting meeting{};
};

/// A kernel that a device has made ready.
class LoadedKernel : NotCopied {
 public:
  virtual ~LoadedKernel() = default;
  virtual void launch(const Launch& launch) const = 0;
};

/// A call that a device's library has made ready.
class LoadedCall : NotCopied {
 public:
  virtual ~LoadedCall() = default;
  virtual void run(const std::vector<std::byte*>& arguments) const = 0;
  /// Whether it uses scratch memory that other calls use too.
  virtual bool shares_scratch() const { return false; }
};

/// Work that a device has taken down, and can put in its stream as a whole.
class Recording : NotCopied {
 public:
  virtual ~Recording() = default;
  /// Gives one of its kernel launches, counted from 0, other pointers and numbers from now on.
  virtual void change(size_t position, const LoadedKernel& kernel, const Launch& launch) = 0;
  virtual void replay() = 0;
};

/// A point in a device's stream.
class Event : NotCopied {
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
  /// CUDA's number for the GPU.
  virtual std::optional<int> gpu() const { return std::nullopt; }
  virtual GpuProperties properties() const = 0;
  /// The CUstream, with its context made current; null on the host.
  virtual void* stream() = 0;

  /// Later work goes to the caller's CUstream, and follows all earlier work.
  virtual void set_stream(void* stream) = 0;
  /// Later work goes to a second stream, or to the first again. Only events order the two.
  virtual void use_second_stream(bool /*uses*/) {}
  /// Stops using the caller's stream, which may be gone, and after `first` waits for what was in
  /// it.
  virtual void forget_stream(const std::function<void()>& first) { first(); }
  /// Whether the caller is capturing the stream into a graph.
  virtual bool is_capturing() { return false; }
  /// Keeps memory for as long as that graph lasts.
  virtual void keep_for_capture(const std::vector<std::shared_ptr<std::byte>>& /*memories*/) {}

  /// From the caller's allocator, or else the arena. The memory may be released while work that
  /// uses it is still in the stream.
  std::shared_ptr<std::byte> allocate(int64_t bytes);
  std::shared_ptr<std::byte> allocate_in_arena(int64_t bytes);
  void lend(Allocator allocator) { allocator_ = std::move(allocator); }
  Arena& arena() const { return *arena_; }
  int64_t blocks_allocated() const { return blocks_allocated_; }
  virtual std::shared_ptr<std::byte> new_block(int64_t bytes) = 0;
  /// Whether later blocks are to be such that other processes can map them.
  void export_blocks(bool exports) { exports_blocks_ = exports; }
  /// What such a block is known by to them, and how one of them maps it. Zeros may follow a handle.
  virtual std::string handle_of(const std::shared_ptr<std::byte>& block) = 0;
  virtual std::shared_ptr<std::byte> map(const std::string& handle, int64_t bytes) = 0;
  /// Lets another thread's device use this one's blocks, if the hardware can.
  virtual bool admit(const Device& other) = 0;
  /// Whether its kernels can use the byte at an address, as far as it can tell.
  virtual bool reaches(const std::byte* address) = 0;
  /// Host memory that kernels can reach, and that copies in the stream can use without waiting.
  virtual std::shared_ptr<std::byte> allocate_staging(int64_t bytes) = 0;
  /// Between any memories, in the stream.
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;

  /// `source` is the kernel as CUDA. May be called from several threads.
  virtual std::shared_ptr<LoadedKernel> load(const Kernel& kernel, const std::string& source) = 0;

  virtual std::shared_ptr<LoadedCall> load_call(const CallForm& form) = 0;
  /// Takes down the launches and library calls of `work` without running them.
  virtual std::unique_ptr<Recording> take_down(const std::function<void()>& work) = 0;
  /// Within `work`: the next step may run beside those since the last call with false.
  virtual void start_step(bool /*is_beside*/) {}

  virtual std::shared_ptr<Event> record() = 0;
  /// Makes the stream wait for an event of this device, or of another rank's of the same kind.
  virtual void wait(const Event& event) = 0;
  /// Starts and ends a range for profilers.
  virtual void push_range(const std::string& /*name*/) {}
  virtual void pop_range() {}

 protected:
  bool exports_blocks() const { return exports_blocks_; }

 private:
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>();
  Allocator allocator_;
  int64_t blocks_allocated_ = 0;
  bool exports_blocks_ = false;
};

/// Names the work of its scope, as an NVTX range.
class ProfilerRange : NotCopied {
 public:
  ProfilerRange(Device& device, const std::string& name) : device_(device) {
    device.push_range(name);
  }
  ~ProfilerRange() { device_.pop_range(); }

 private:
  Device& device_;
};

}  // namespace meshfuse
