#pragma once

#include "transport/group.h"
#include "transport/mpi_library.h"

namespace meshfuse {

/// The processes of a communicator, on two duplicates of it: one for the transport's messages, and
/// one for the group's own.
class MpiGroup : public Group {
 public:
  /// Collective.
  static std::unique_ptr<MpiGroup> join(MPI_Comm parent, double timeout_seconds);

  using Group::Group;
  ~MpiGroup() override;

  MPI_Comm communicator() const { return (*communicators_)[0]; }
  std::unique_ptr<Group> duplicate() override { return join(own(), timeout_seconds()); }
  bool all_are_leaving() override;

 private:
  struct Sent {
    MPI_Request request;
    std::string text;
  };

  MPI_Comm own() const { return (*communicators_)[1]; }
  void finish(MPI_Request request, std::shared_ptr<const void> memory);
  std::vector<std::string> gather(const std::string& bytes) override;
  void send(std::optional<int> to, const std::string& text) override;
  std::vector<Notice> receive() override;
  void on_timeout() override { limit_finalizing(0); }

  // MPI may use these after a wait has been given up.
  std::shared_ptr<std::array<MPI_Comm, 2>> communicators_ =
      std::make_shared<std::array<MPI_Comm, 2>>();
  std::shared_ptr<std::deque<Sent>> sent_ = std::make_shared<std::deque<Sent>>();
  bool is_connected_ = false, has_sent_ = false;
};

}  // namespace meshfuse
