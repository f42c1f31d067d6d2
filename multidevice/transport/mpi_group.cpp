#include "transport/mpi_group.h"

#include <atomic>
#include <cstdlib>
#include <limits>
#include <mutex>

#include "base/check.h"
#include "base/host.h"

namespace meshfuse {
namespace {

constexpr int kFailureTag = 1;

// MPI_Finalize waits for every rank, with no deadline. Without it the launcher ends the job.
std::atomic<bool> may_finalize = true;

bool finalized() {
  int flag = 0;
  return MPI_Finalized(&flag) != MPI_SUCCESS || flag != 0;
}

void start_mpi() {
  int started = 0;
  check_mpi(MPI_Initialized(&started), "MPI_Initialized");
  if (started != 0) return;
  // One thread at a time makes the calls.
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "MPI_Init_thread");
  const auto finalize = [] {
    if (may_finalize && !finalized() && MPI_Finalize() != MPI_SUCCESS)
      notice("MPI_Finalize failed");
  };
  if (std::atexit(finalize) != 0) throw Error("cannot arrange to finalize MPI");
}

}  // namespace

void check_mpi(int result, const char* call) {
  if (result == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  const bool known = MPI_Error_string(result, text, &length) == MPI_SUCCESS;
  throw Error(fmt::format("{} failed: {}", call, known ? text : "unknown error"));
}

std::unique_ptr<MpiGroup> MpiGroup::join(double timeout_seconds) {
  start_mpi();
  int rank = 0;
  int size = 0;
  check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size), "MPI_Comm_size");
  auto group = std::make_unique<MpiGroup>(rank, size, timeout_seconds);
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Comm_idup(MPI_COMM_WORLD, group->communicator_.get(), &request), "MPI_Comm_idup");
  group->finish(request, group->communicator_);
  check_mpi(MPI_Comm_set_errhandler(group->communicator(), MPI_ERRORS_RETURN),
            "MPI_Comm_set_errhandler");
  group->connected_ = true;
  return group;
}

MpiGroup::MpiGroup(int rank, int size, double timeout_seconds)
    : Group(rank, size, timeout_seconds) {}

MpiGroup::~MpiGroup() {
  // A failed communicator is kept, so that its stray messages never reach a later one.
  if (!connected_ || has_failed() || finalized()) return;
  if (MPI_Comm_free(communicator_.get()) != MPI_SUCCESS) notice("MPI_Comm_free failed");
}

void MpiGroup::finish(MPI_Request request, std::shared_ptr<const void> memory) {
  try {
    wait_until(
        [&] {
          int done = 0;
          check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
          return done != 0;
        },
        "the other ranks");
  } catch (...) {
    keep_until_exit(std::move(memory));
    throw;
  }
}

std::vector<std::string> MpiGroup::all_gather(const std::string& bytes) {
  throw_if_failed(/*listen=*/false);
  struct Buffers {
    std::vector<int64_t> sizes;
    std::vector<int> counts, starts;
    std::string all;
  };
  const auto buffers = std::make_shared<Buffers>();
  buffers->sizes.assign(size(), std::ssize(bytes));
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffers->sizes.data(), 1,
                           MPI_INT64_T, communicator(), &request),
            "MPI_Iallgather");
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
  if (total > 0) {
    check_mpi(MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffers->all.data(),
                              buffers->counts.data(), buffers->starts.data(), MPI_BYTE,
                              communicator(), &request),
              "MPI_Iallgatherv");
    finish(request, buffers);
  }
  std::vector<std::string> parts;
  parts.reserve(size());
  for (int peer = 0; peer < size(); ++peer)
    parts.push_back(buffers->all.substr(buffers->starts[peer], buffers->counts[peer]));
  return parts;
}

bool MpiGroup::all_are_leaving() {
  constexpr double kSeconds = 2;
  if (has_failed() || finalized()) return false;
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Ibarrier(communicator(), &request), "MPI_Ibarrier");
  int done = 0;
  for (const double start = MPI_Wtime(); done == 0 && MPI_Wtime() - start < kSeconds;
       let_others_run(0))
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
  return done != 0;
}

void MpiGroup::announce(const std::string& error) {
  if (!connected_) return;
  // Short enough to be sent without waiting for the receiver.
  const auto text = std::make_shared<std::string>(error.substr(0, 2000));
  keep_until_exit(text);
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == rank()) continue;
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(MPI_Isend(text->data(), static_cast<int>(text->size()), MPI_BYTE, peer, kFailureTag,
                        communicator(), &request),
              "MPI_Isend");
    check_mpi(MPI_Request_free(&request), "MPI_Request_free");
  }
}

std::optional<std::string> MpiGroup::announced() {
  int found = 0;
  MPI_Status status;
  if (connected_)
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, kFailureTag, communicator(), &found, &status),
              "MPI_Iprobe");
  if (found == 0) return std::nullopt;
  int length = 0;
  check_mpi(MPI_Get_count(&status, MPI_BYTE, &length), "MPI_Get_count");
  std::string error(length, '\0');
  check_mpi(MPI_Recv(error.data(), length, MPI_BYTE, status.MPI_SOURCE, kFailureTag, communicator(),
                     MPI_STATUS_IGNORE),
            "MPI_Recv");
  return error;
}

void MpiGroup::on_timeout() { may_finalize = false; }

}  // namespace meshfuse
