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
  MpiTransport(MpiGroup& group, Device& device) : HostDrivenTransport(device), group_(group) {}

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
    const int result = ((void)lock_mpi(), MPI_Testall(static_cast<int>(requests_.size()),
                                                      requests_.data(), &done, statuses_.data()));
    for (size_t i = 0; result == MPI_ERR_IN_STATUS && i < statuses_.size(); ++i) {
      const MPI_Status& status = statuses_[i];
      if (status.MPI_ERROR == MPI_ERR_TRUNCATE)
        check_arrival(group_, {status.MPI_SOURCE, status.MPI_TAG, std::nullopt}, posted().tag,
                      expected_[i]);
      if (status.MPI_ERROR != MPI_ERR_PENDING) check_mpi(status.MPI_ERROR, "a send or receive");
    }
    check_mpi(result, "MPI_Testall");
    if (done == 0) return false;
    for (size_t i = 0; i < expected_.size(); ++i) {
      int count = 0;
      MF_MPI(MPI_Get_count, &statuses_[i], MPI_BYTE, &count);
      check_arrival(group_, {statuses_[i].MPI_SOURCE, statuses_[i].MPI_TAG, count}, posted().tag,
                    expected_[i]);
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
            MF_MPI(MPI_Isend, part, count, MPI_BYTE, message.peer, exchange.tag % kTagModulus,
                   group_.communicator(), request);
          } else {
            MF_MPI(MPI_Irecv, part, count, MPI_BYTE, message.peer, MPI_ANY_TAG,
                   group_.communicator(), request);
            expected_.push_back(count);
          }
        }
      }
    }
  }

  MpiGroup& group_;
  // Receives first, with their sizes.
  std::vector<MPI_Request> requests_;
  std::vector<int> expected_;
  std::vector<MPI_Status> statuses_;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(Group& group, Device& device) {
  return std::make_unique<MpiTransport>(dynamic_cast<MpiGroup&>(group), device);
}

}  // namespace meshfuse
