// MPI's sends and receives.
#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/host.h"
#include "transport/host_driven.h"
#include "transport/mpi_group.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

namespace meshfuse {
namespace {

// MPI counts in int. Parts of one message arrive in order.
constexpr int64_t kPartBytes = int64_t{1} << 30;

class MpiTransport : public HostDrivenTransport {
 public:
  MpiTransport(MPI_Comm communicator, Device& device)
      : HostDrivenTransport(device), communicator_(communicator) {}

  void abort() override {
    if (!requests_.empty()) keep_until_exit(std::make_shared<Exchange>(posted()));
    requests_.clear();
  }

 private:
  // Before version 5, Open MPI cannot share the memory of a CUDA pool between processes.
  bool reaches_gpu_memory() const override {
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT && OMPI_MAJOR_VERSION >= 5
    return MPIX_Query_cuda_support() == 1;
#else
    return false;
#endif
  }

  bool has_finished() override {
    int done = 0;
    statuses_.resize(requests_.size());
    const int result =
        MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, statuses_.data());
    for (size_t i = 0; result == MPI_ERR_IN_STATUS && i < statuses_.size(); ++i) {
      if (statuses_[i].MPI_ERROR == MPI_ERR_TRUNCATE)
        check_message_size(statuses_[i].MPI_SOURCE, std::nullopt, expected_[i]);
      if (statuses_[i].MPI_ERROR != MPI_ERR_PENDING)
        check_mpi(statuses_[i].MPI_ERROR, "a send or receive");
    }
    check_mpi(result, "MPI_Testall");
    if (done == 0) return false;
    for (size_t i = 0; i < expected_.size(); ++i) {
      int count = 0;
      check_mpi(MPI_Get_count(&statuses_[i], MPI_BYTE, &count), "MPI_Get_count");
      check_message_size(statuses_[i].MPI_SOURCE, count, expected_[i]);
    }
    requests_.clear();
    expected_.clear();
    return true;
  }

  void post(const Exchange& exchange) override {
    for (const auto* list : {&exchange.receives, &exchange.sends}) {
      for (const Message& message : *list) {
        for (int64_t start = 0; start < message.bytes; start += kPartBytes) {
          const int count = static_cast<int>(std::min(kPartBytes, message.bytes - start));
          std::byte* part = message.data.get() + start;
          MPI_Request* request = &requests_.emplace_back();
          if (list == &exchange.sends) {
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
  // Receives first, with their sizes.
  std::vector<MPI_Request> requests_;
  std::vector<int> expected_;
  std::vector<MPI_Status> statuses_;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(Group& group, Device& device) {
  return std::make_unique<MpiTransport>(dynamic_cast<MpiGroup&>(group).communicator(), device);
}

}  // namespace meshfuse
