// Processes that share an NCCL communicator, and nothing else.
#include <algorithm>

#include "base/integer.h"
#include "device/cuda/cuda_device.h"
#include "transport/nccl_library.h"

namespace meshfuse {
namespace {

int ask(decltype(&ncclCommCount) question, ncclComm_t communicator) {
  int answer = 0;
  check_nccl(question(communicator, &answer), "a query of the communicator");
  return answer;
}

class NcclGroup : public Group {
 public:
  NcclGroup(ncclComm_t parent, double timeout_seconds)
      : Group(ask(nccl().ncclCommUserRank, parent), ask(nccl().ncclCommCount, parent),
              timeout_seconds),
        device_(make_cuda_device(gpu_of(parent))),
        transport_(make_nccl_transport(*this, *device_, parent)) {}

  ~NcclGroup() override {
    try {
      if (!has_failed()) see_off(std::move(transport_), timeout_seconds());
    } catch (const std::exception& error) {
      notice(error.what());
    }
  }

  std::unique_ptr<Group> duplicate() override {
    return make_nccl_group(communicator_of(*transport_), timeout_seconds());
  }

 private:
  std::vector<std::string> gather(const std::string& bytes) override {
    const std::vector<std::string> sizes = gather_blocks(formatted("{:020}", bytes.size()));
    std::vector<std::string> parts = gather_blocks(
        bytes + std::string(std::stoull(std::ranges::max(sizes)) - bytes.size(), '\0'));
    for (const int other : sequence(size())) parts[other].resize(std::stoull(sizes[other]));
    return parts;
  }

  std::vector<std::string> gather_blocks(const std::string& own) {
    const int64_t bytes = std::ssize(own);
    const std::shared_ptr<std::byte> all = device_->allocate(bytes * size());
    const std::shared_ptr<std::byte> block(all, all.get() + bytes * rank());
    device_->copy(block.get(), reinterpret_cast<const std::byte*>(own.data()), bytes);
    transport_->start(
        {{},
         {},
         {{CollectiveKind::AllGather, sequence(size()), 0, block, all, DType::U8, bytes, "", 0}}});
    const std::string& what = ledger().latest_name();
    wait_until([&] { return transport_->poll(); }, what);
    const std::shared_ptr<Event> end = device_->record();
    wait_until([&] { return transport_->poll() && end->reached(); }, what);
    // A copy to pageable memory has ended when it returns.
    std::string joined(bytes * size(), '\0');
    device_->copy(reinterpret_cast<std::byte*>(joined.data()), all.get(), std::ssize(joined));
    return mapped(sequence(size()), [&](int other) { return joined.substr(other * bytes, bytes); });
  }

  void send(std::optional<int> /*to*/, const std::string& /*text*/) override {}
  std::vector<Notice> receive() override { return {}; }
  Notices notices() const override { return Notices::None; }

  void on_timeout() override {
    if (transport_) transport_->abort();
  }

  std::shared_ptr<Device> device_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace

int gpu_of(ncclComm* communicator) { return ask(nccl().ncclCommCuDevice, communicator); }

std::unique_ptr<Group> make_nccl_group(ncclComm* parent, double timeout_seconds) {
  return std::make_unique<NcclGroup>(parent, timeout_seconds);
}

}  // namespace meshfuse
