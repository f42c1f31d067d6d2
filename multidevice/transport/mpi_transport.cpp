// MPI's sends and receives. A GPU's buffers are staged through pinned host memory.
#include <algorithm>
#include <utility>

#include "base/check.h"
#include "transport/mpi_group.h"
#include "transport/transport.h"

namespace meshfuse {
namespace {

// MPI counts in int. Parts of one message arrive in order.
constexpr int64_t kPartBytes = int64_t{1} << 30;

class MpiTransport : public Transport {
 public:
  MpiTransport(MPI_Comm communicator, Device& device)
      : communicator_(communicator), device_(device) {}

  void start(const Exchange& exchange) override {
    exchange_ = on_host_ = exchange;
    if (!device_.is_host()) stage();
    ready_ = device_.record();
  }

  bool poll() override {
    if (ready_) {
      if (!ready_->reached()) return false;
      ready_.reset();
      post();
    }
    int done = 0;
    std::vector<MPI_Status> statuses(requests_.size());
    check_mpi(
        MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, statuses.data()),
        "MPI_Testall");
    if (done == 0) return false;
    for (size_t i = 0; i < expected_.size(); ++i) {
      int count = 0;
      check_mpi(MPI_Get_count(&statuses[i], MPI_BYTE, &count), "MPI_Get_count");
      check_message_size(statuses[i].MPI_SOURCE, count, expected_[i]);
    }
    for (size_t i = 0; !device_.is_host() && i < exchange_.receives.size(); ++i) {
      device_.copy(exchange_.receives[i].data.get(), on_host_.receives[i].data.get(),
                   exchange_.receives[i].bytes);
    }
    exchange_ = on_host_ = {};
    requests_.clear();
    expected_.clear();
    return true;
  }

  void abort() override {
    if (!requests_.empty()) abandon_to_mpi(std::make_shared<Exchange>(on_host_));
    requests_.clear();
  }

 private:
  // The staging buffer is free again once the stream reaches the next exchange.
  void stage() {
    int64_t needed = 0;
    for (const auto* list : {&on_host_.sends, &on_host_.receives}) {
      for (const Message& message : *list) needed += message.bytes;
    }
    if (needed > staging_bytes_) {
      outgrown_ = std::exchange(staging_, device_.allocate_staging(needed));
      staging_bytes_ = needed;
    }
    std::byte* next = staging_.get();
    for (auto* list : {&on_host_.sends, &on_host_.receives}) {
      for (Message& message : *list) {
        if (list == &on_host_.sends) device_.copy(next, message.data.get(), message.bytes);
        message.data = {staging_, next};
        next += message.bytes;
      }
    }
  }

  void post() {
    outgrown_.reset();
    for (const auto* list : {&on_host_.receives, &on_host_.sends}) {
      for (const Message& message : *list) {
        for (int64_t start = 0; start < message.bytes; start += kPartBytes) {
          const int count = static_cast<int>(std::min(kPartBytes, message.bytes - start));
          std::byte* part = message.data.get() + start;
          MPI_Request* request = &requests_.emplace_back();
          if (list == &on_host_.sends) {
            check_mpi(MPI_Isend(part, count, MPI_BYTE, message.peer, MpiGroup::kDataTag,
                                communicator_, request),
                      "MPI_Isend");
          } else {
            check_mpi(MPI_Irecv(part, count, MPI_BYTE, message.peer, MpiGroup::kDataTag,
                                communicator_, request),
                      "MPI_Irecv");
            expected_.push_back(count);
          }
        }
      }
    }
  }

  MPI_Comm communicator_;
  Device& device_;
  Exchange exchange_, on_host_;
  std::shared_ptr<Event> ready_;
  // Receives first, with their sizes.
  std::vector<MPI_Request> requests_;
  std::vector<int> expected_;
  std::shared_ptr<std::byte> staging_, outgrown_;
  int64_t staging_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(Group& group, Device& device) {
  return std::make_unique<MpiTransport>(dynamic_cast<MpiGroup&>(group).communicator(), device);
}

}  // namespace meshfuse
