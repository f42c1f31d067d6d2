#pragma once

#include <mpi.h>

#include "transport/group.h"

namespace meshfuse {

void check_mpi(int result, const char* call);

/// The launcher's processes, on a communicator of their own. Starts MPI if the program has not,
/// and then also finalizes it at exit.
class MpiGroup : public Group {
 public:
  /// The tag of the transport's messages.
  static constexpr int kDataTag = 0;

  static std::unique_ptr<MpiGroup> join(double timeout_seconds);
  MpiGroup(int rank, int size, double timeout_seconds);
  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;
  ~MpiGroup() override;

  MPI_Comm communicator() const { return *communicator_; }
  std::vector<std::string> all_gather(const std::string& bytes) override;
  bool all_are_leaving() override;

 private:
  void finish(MPI_Request request, std::shared_ptr<const void> memory);
  void announce(const std::string& error) override;
  std::optional<std::string> announced() override;
  void on_timeout() override;

  std::shared_ptr<MPI_Comm> communicator_ = std::make_shared<MPI_Comm>(MPI_COMM_NULL);
  bool connected_ = false;
};

}  // namespace meshfuse
