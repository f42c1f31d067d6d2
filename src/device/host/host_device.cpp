#include "device/host/host_device.h"

#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>

#include "base/check.h"
#include "base/host.h"
#include "device/host/executor.h"
#include "device/host/libraries.h"
#include "device/host/shared_memory.h"

namespace meshfuse {
namespace {

class HostEvent : public Event {
 public:
  bool reached() const override { return true; }
  double microseconds_since(const Event& earlier) const override {
    return std::chrono::duration<double, std::micro>(time_ -
                                                     dynamic_cast<const HostEvent&>(earlier).time_)
        .count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

// What the meeting protocol runs on.
struct HostProcessor {
  static constexpr unsigned kEagerPolls = 32;

  static int64_t load(int64_t& at) { return std::atomic_ref(at).load(std::memory_order_relaxed); }
  static void store(int64_t& at, int64_t value) {
    std::atomic_ref(at).store(value, std::memory_order_relaxed);
  }
  static int64_t acquire(int64_t& at) { return std::atomic_ref(at).load(); }
  static void release(int64_t& at, int64_t value) { std::atomic_ref(at).store(value); }
  static void follow_loads(int64_t& at, int64_t value) { release(at, value); }
  static int64_t nanoseconds() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  }
  static void pause(int64_t waited) { let_others_run(static_cast<double>(waited) / 1e9); }
  bool is_called_off(const MeetingPlace& /*place*/) const { return has_failed(); }

  std::function<bool()> has_failed;
};

class HostRecording : public Recording {
 public:
  void change(size_t position, const LoadedKernel& kernel, const Launch& launch) override {
    work[launches[position]] = [&kernel, launch] { kernel.launch(launch); };
  }
  void replay() override {
    for (const std::function<void()>& step : work) step();
  }

  std::vector<std::function<void()>> work;
  std::vector<size_t> launches;
};

// What a device shares with its kernels and library calls.
struct HostState {
  bool checked;
  HostProcessor processor;
  HostRecording* recording = nullptr;
  MemoryCounts last_stores_to_peers{};
};

class HostKernel : public LoadedKernel {
 public:
  HostKernel(Kernel kernel, std::shared_ptr<HostState> state)
      : kernel_(std::move(kernel)), meets_(kernel_.meets()), state_(std::move(state)) {}

  void launch(const Launch& launch) const override {
    if (HostRecording* const recording = state_->recording) {
      recording->launches.push_back(recording->work.size());
      recording->work.emplace_back();
      return recording->change(recording->launches.size() - 1, *this, launch);
    }
    const Meeting& meeting = launch.meeting;
    if (kernel_.opens) open_meeting(meeting, /*signals=*/true, 0, 1, state_->processor);
    if (!kernel_.code.empty() && (!meets_ || meeting.place->is_broken == 0)) run_blocks(launch);
    if (kernel_.closes) close_meeting(meeting, /*releases=*/true, 0, 1, state_->processor);
  }

 private:
  void run_blocks(const Launch& launch) const {
    if (!state_->checked) return execute(kernel_, launch);
    const MemoryCounts counts = execute_checked(kernel_, launch, /*seed=*/launch.blocks);
    if (counts.window_runs > 0) state_->last_stores_to_peers = counts;
  }

  Kernel kernel_;
  bool meets_;
  std::shared_ptr<HostState> state_;
};

class HostCall : public LoadedCall {
 public:
  HostCall(std::shared_ptr<LoadedCall> call, std::shared_ptr<HostState> state)
      : call_(std::move(call)), state_(std::move(state)) {}

  void run(const std::vector<std::byte*>& arguments) const override {
    if (state_->recording == nullptr) return call_->run(arguments);
    state_->recording->work.emplace_back([=, this] { call_->run(arguments); });
  }

 private:
  std::shared_ptr<LoadedCall> call_;
  std::shared_ptr<HostState> state_;
};

class HostDevice : public Device {
 public:
  explicit HostDevice(HostState state) : state_(std::make_shared<HostState>(std::move(state))) {}

  const HostState& state() const { return *state_; }

  bool is_host() const override { return true; }
  std::string description() const override { return "host executor"; }
  std::string identity() const override { return "host"; }
  GpuProperties properties() const override { return {.fuses_attention = 0}; }
  void* stream() override { return nullptr; }
  void set_stream(void* stream) override {
    MF_USER_CHECK(stream == nullptr, "set_stream: the host executor has no streams");
  }

  std::shared_ptr<std::byte> new_block(int64_t bytes) override {
    return exports_blocks() ? allocate_shared_memory(bytes) : allocate_host(bytes);
  }
  std::string handle_of(const std::shared_ptr<std::byte>& block) override {
    return handle_of_shared_memory(block);
  }
  std::shared_ptr<std::byte> map(const std::string& handle, int64_t bytes) override {
    return map_shared_memory(handle, bytes);
  }
  bool admit(const Device& /*other*/) override { return true; }
  bool reaches(const std::byte* address) override {
    std::byte copy{};
    const iovec to = {&copy, 1};
    const iovec from = {const_cast<std::byte*>(address), 1};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1 || errno != EFAULT;
  }

  std::shared_ptr<std::byte> allocate_staging(int64_t bytes) override {
    return allocate_host(bytes);
  }
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  std::shared_ptr<LoadedKernel> load(const Kernel& kernel, const std::string& /*source*/) override {
    return std::make_shared<HostKernel>(kernel, state_);
  }
  std::shared_ptr<LoadedCall> load_call(const CallForm& form) override {
    const auto* const fourier = std::get_if<Fourier>(&form);
    return std::make_shared<HostCall>(
        fourier != nullptr ? load_on_kissfft(*fourier) : load_on_blas(std::get<Gemm>(form)),
        state_);
  }
  std::unique_ptr<Recording> take_down(const std::function<void()>& work) override {
    auto recording = std::make_unique<HostRecording>();
    state_->recording = recording.get();
    const AtExit stop([&] { state_->recording = nullptr; });
    work();
    return recording;
  }
  std::shared_ptr<Event> record() override { return std::make_shared<HostEvent>(); }
  void wait(const Event& /*event*/) override {}

 private:
  std::shared_ptr<HostState> state_;
};

}  // namespace

std::shared_ptr<Device> make_host_device(bool checked, std::function<bool()> is_called_off) {
  return std::make_shared<HostDevice>(HostState{checked, {std::move(is_called_off)}});
}

const MemoryCounts& counts_of_last_stores_to_peers(const Device& device) {
  return dynamic_cast<const HostDevice&>(device).state().last_stores_to_peers;
}

}  // namespace meshfuse
