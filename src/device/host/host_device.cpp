#include "device/host/host_device.h"

#include <chrono>
#include <cstring>

#include "base/host.h"
#include "device/host/blas.h"
#include "device/host/executor.h"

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

class HostKernel : public LoadedKernel {
 public:
  HostKernel(Kernel kernel, bool checked) : kernel_(std::move(kernel)), checked_(checked) {}

  void launch(const Launch& launch) const override {
    if (checked_) {
      execute_checked(kernel_, launch, /*seed=*/launch.blocks);
    } else {
      execute(kernel_, launch);
    }
  }

 private:
  Kernel kernel_;
  bool checked_;
};

class HostDevice : public Device {
 public:
  explicit HostDevice(bool checked) : checked_(checked) {}

  bool is_host() const override { return true; }
  std::string description() const override { return "host executor"; }
  std::string identity() const override { return "host"; }
  GpuProperties properties() const override { return {}; }
  void* stream() override { return nullptr; }
  std::shared_ptr<std::byte> allocate(int64_t bytes) override { return allocate_host(bytes); }
  std::shared_ptr<std::byte> allocate_staging(int64_t bytes) override {
    return allocate_host(bytes);
  }
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  std::shared_ptr<LoadedKernel> load(const Kernel& kernel, const std::string& /*source*/) override {
    return std::make_shared<HostKernel>(kernel, checked_);
  }
  std::shared_ptr<LoadedProduct> load_product(const Gemm& gemm) override {
    return load_on_blas(gemm);
  }
  std::shared_ptr<Event> record() override { return std::make_shared<HostEvent>(); }
  void wait(const Event& /*event*/) override {}

 private:
  bool checked_;
};

}  // namespace

std::shared_ptr<Device> make_host_device(bool checked) {
  return std::make_shared<HostDevice>(checked);
}

}  // namespace meshfuse
