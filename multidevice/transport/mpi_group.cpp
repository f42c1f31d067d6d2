#include "transport/mpi_group.h"

#include <limits>

#include "base/check.h"

namespace meshfuse {
namespace {

bool has_ended(MPI_Request& request) {
  int done = 0;
  MF_MPI(MPI_Test, &request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

}  // namespace

std::unique_ptr<MpiGroup> MpiGroup::join(MPI_Comm parent, double timeout_seconds) {
  int rank = 0;
  int size = 0;
  MF_MPI(MPI_Comm_rank, parent, &rank);
  MF_MPI(MPI_Comm_size, parent, &size);
  auto group = std::make_unique<MpiGroup>(rank, size, timeout_seconds);
  for (MPI_Comm& communicator : *group->communicators_) {
    MPI_Request request = MPI_REQUEST_NULL;
    MF_MPI(MPI_Comm_idup, parent, &communicator, &request);
    group->finish(request, group->communicators_);
    MF_MPI(MPI_Comm_set_errhandler, communicator, MPI_ERRORS_RETURN);
  }
  group->is_connected_ = true;
  return group;
}

// A communicator that may have stray messages is kept, so that they never reach a later one.
MpiGroup::~MpiGroup() {
  if (has_failed()) limit_finalizing(timeout_seconds());
  if (!is_connected_ || mpi_is_finalized()) return;
  try {
    receive();
    if (!has_failed()) MF_MPI(MPI_Comm_free, communicators_->data());
    if (!has_failed() && !has_sent_) MF_MPI(MPI_Comm_free, &(*communicators_)[1]);
  } catch (const Error& error) {
    notice(error.what());
  }
  if (!sent_->empty()) keep_until_exit(sent_);
}

void MpiGroup::finish(MPI_Request request, std::shared_ptr<const void> memory) {
  try {
    wait_until([&] { return has_ended(request); }, ledger().latest_name());
  } catch (...) {
    keep_until_exit(std::move(memory));
    throw;
  }
}

std::vector<std::string> MpiGroup::gather(const std::string& bytes) {
  struct Buffers {
    std::vector<int64_t> sizes;
    std::vector<int> counts, starts;
    std::string all;
  };
  const auto buffers = std::make_shared<Buffers>();
  buffers->sizes.assign(size(), std::ssize(bytes));
  MPI_Request request = MPI_REQUEST_NULL;
  MF_MPI(MPI_Iallgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffers->sizes.data(), 1, MPI_INT64_T,
         own(), &request);
  finish(request, buffers);
  int64_t total = 0;
  for (const int64_t count : buffers->sizes) {
    buffers->starts.push_back(static_cast<int>(total));
    buffers->counts.push_back(static_cast<int>(count));
    total += count;
  }
  MF_USER_CHECK(total <= std::numeric_limits<int>::max(),
                "all_gather: {} bytes are more than MPI can count", total);
  buffers->all.resize(total);
  buffers->all.replace(buffers->starts[rank()], bytes.size(), bytes);
  MF_MPI(MPI_Iallgatherv, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffers->all.data(),
         buffers->counts.data(), buffers->starts.data(), MPI_BYTE, own(), &request);
  finish(request, buffers);
  std::vector<std::string> parts;
  for (int peer = 0; peer < size(); ++peer)
    parts.push_back(buffers->all.substr(buffers->starts[peer], buffers->counts[peer]));
  return parts;
}

bool MpiGroup::all_are_leaving() {
  if (has_failed() || mpi_is_finalized()) return false;
  MPI_Request request = MPI_REQUEST_NULL;
  MF_MPI(MPI_Ibarrier, own(), &request);
  if (happens_within(kSecondsToLeave, [&] { return has_ended(request); })) return true;
  has_sent_ = true;
  return false;
}

void MpiGroup::send(std::optional<int> to, const std::string& text) {
  // Short enough to be sent without waiting for the receiver.
  constexpr size_t kMostBytes = 2000;
  if (!is_connected_ || mpi_is_finalized()) return;
  has_sent_ = true;
  for (int peer = to.value_or(0); peer <= to.value_or(size() - 1); ++peer) {
    if (peer == rank()) continue;
    Sent& sent = sent_->emplace_back(Sent{MPI_REQUEST_NULL, text.substr(0, kMostBytes)});
    const std::unique_lock lock = lock_mpi();
    // A rank that cannot be reached must not keep the news from the others.
    if (MPI_Isend(sent.text.data(), static_cast<int>(sent.text.size()), MPI_BYTE, peer, 0, own(),
                  &sent.request) != MPI_SUCCESS)
      notice(formatted("MPI_Isend to rank {} failed", peer));
  }
}

std::vector<Group::Notice> MpiGroup::receive() {
  std::vector<Notice> notices;
  if (!is_connected_ || mpi_is_finalized()) return notices;
  while (!sent_->empty() && has_ended(sent_->front().request)) sent_->pop_front();
  for (int found = 0;;) {
    MPI_Status status;
    MF_MPI(MPI_Iprobe, MPI_ANY_SOURCE, 0, own(), &found, &status);
    if (found == 0) return notices;
    int length = 0;
    MF_MPI(MPI_Get_count, &status, MPI_BYTE, &length);
    std::string& text = notices.emplace_back(status.MPI_SOURCE, std::string(length, '\0')).second;
    MF_MPI(MPI_Recv, text.data(), length, MPI_BYTE, status.MPI_SOURCE, 0, own(), MPI_STATUS_IGNORE);
  }
}

}  // namespace meshfuse
