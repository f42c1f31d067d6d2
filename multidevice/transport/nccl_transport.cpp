// One group of NCCL sends and receives for each exchange, on a non-blocking communicator.
#include <nccl.h>

#include <cstring>
#include <utility>

#include "base/check.h"
#include "transport/transport.h"

namespace meshfuse {
namespace {

class NcclTransport : public Transport {
 public:
  NcclTransport(Group& group, Device& device) : group_(group), device_(device) {
    // NCCL takes the device whose context is current.
    device.stream();
    ncclUniqueId id = {};
    if (group.rank() == 0) check_call(ncclGetUniqueId(&id), "ncclGetUniqueId");
    const std::string own(reinterpret_cast<const char*>(&id), group.rank() == 0 ? sizeof id : 0);
    std::memcpy(&id, group.all_gather(own)[0].data(), sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    check_call(ncclCommInitRankConfig(&communicator_, group.size(), id, group.rank(), &config),
               "ncclCommInitRankConfig");
  }
  NcclTransport(const NcclTransport&) = delete;
  NcclTransport& operator=(const NcclTransport&) = delete;

  ~NcclTransport() override {
    if (communicator_ == nullptr) return;
    try {
      group_.throw_if_failed(/*listen=*/false);
      check_call(ncclCommFinalize(communicator_), "ncclCommFinalize");
      group_.wait_until([&] { return is_idle(); }, "NCCL to finish");
      check_call(ncclCommDestroy(std::exchange(communicator_, nullptr)), "ncclCommDestroy");
    } catch (const std::exception& error) {
      if (!group_.has_failed()) notice(error.what());
      abort_communicator();
    }
  }

  void start(const Exchange& exchange) override {
    auto* const stream = static_cast<cudaStream_t>(device_.stream());
    check_call(ncclGroupStart(), "ncclGroupStart");
    // The group must be closed whatever happens, and then reports the first error.
    bool accepted = true;
    const auto note = [&](ncclResult_t result) {
      accepted = accepted && (result == ncclSuccess || result == ncclInProgress);
    };
    for (const Message& message : exchange.sends) {
      note(ncclSend(message.data.get(), message.bytes, ncclUint8, message.peer, communicator_,
                    stream));
    }
    for (const Message& message : exchange.receives) {
      note(ncclRecv(message.data.get(), message.bytes, ncclUint8, message.peer, communicator_,
                    stream));
    }
    check_call(ncclGroupEnd(), "ncclGroupEnd");
    if (!accepted) check_call(ncclInvalidUsage, "ncclSend or ncclRecv");
  }

  // While a group is in progress its kernel may not be in the stream yet.
  bool poll() override { return is_idle(); }
  void check() override { is_idle(); }
  void abort() override { abort_communicator(); }

 private:
  void check_call(ncclResult_t result, const char* call) const {
    if (result == ncclSuccess || result == ncclInProgress) return;
    throw Error(fmt::format("{} failed: {}. {}", call, ncclGetErrorString(result),
                            ncclGetLastError(communicator_)));
  }

  bool is_idle() const {
    ncclResult_t state = ncclSuccess;
    check_call(ncclCommGetAsyncError(communicator_, &state), "ncclCommGetAsyncError");
    check_call(state, "NCCL");
    return state == ncclSuccess;
  }

  void abort_communicator() {
    if (communicator_ == nullptr) return;
    const ncclResult_t result = ncclCommAbort(std::exchange(communicator_, nullptr));
    if (result != ncclSuccess)
      notice(fmt::format("ncclCommAbort failed: {}", ncclGetErrorString(result)));
  }

  Group& group_;
  Device& device_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(Group& group, Device& device) {
  return std::make_unique<NcclTransport>(group, device);
}

}  // namespace meshfuse
