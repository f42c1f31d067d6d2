#include "transport/mpi_library.h"

#include <atomic>
#include <thread>

#include "base/check.h"
#include "base/host.h"

namespace meshfuse {
namespace {

constexpr double kNoLimit = 1e9;
std::atomic<double> seconds_to_finalize = kNoLimit;

// Ends the process unless it is destroyed in time.
std::jthread exit_after(double seconds, const char* call) {
  return std::jthread([=](const std::stop_token& stop) {
    if (!sleep_unless(stop, std::min(seconds, kNoLimit))) return;
    notice(
        formatted("error: gave up after {} s of waiting for the other ranks in {}", seconds, call));
    std::_Exit(1);
  });
}

void finalize() {
  if (seconds_to_finalize == 0 || mpi_is_finalized()) return;
  const std::jthread deadline = exit_after(seconds_to_finalize, "MPI_Finalize");
  if (MPI_Finalize() != MPI_SUCCESS) notice("MPI_Finalize failed");
}

}  // namespace

void start_mpi(double timeout_seconds) {
  MF_USER_CHECK(!mpi_is_finalized(), "cannot join the ranks: MPI has been finalized");
  if (mpi_is_started()) return;
  const std::jthread deadline = exit_after(timeout_seconds, "MPI_Init_thread");
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "MPI_Init_thread");
  if (std::atexit(finalize) != 0) throw Error("cannot arrange to finalize MPI");
}

bool mpi_is_started() {
  int started = 0;
  check_mpi(MPI_Initialized(&started), "MPI_Initialized");
  return started != 0;
}

std::string mpi_version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  check_mpi(MPI_Get_library_version(text, &length), "MPI_Get_library_version");
  const std::string whole = text;
  return whole.substr(0, whole.find_first_of(",\n"));
}

bool mpi_is_finalized() {
  int flag = 0;
  return MPI_Finalized(&flag) != MPI_SUCCESS || flag != 0;
}

void limit_finalizing(double seconds) {
  seconds_to_finalize = std::min(seconds, seconds_to_finalize.load());
}

std::unique_lock<std::mutex> lock_mpi() {
  static std::mutex mutex;
  thread_local bool may_call = false;
  MF_USER_CHECK(!mpi_is_finalized(), "MPI has been finalized while a world is still in use");
  std::unique_lock lock(mutex);
  if (may_call) return lock;
  int level = 0;
  int is_main = 0;
  check_mpi(MPI_Query_thread(&level), "MPI_Query_thread");
  check_mpi(MPI_Is_thread_main(&is_main), "MPI_Is_thread_main");
  may_call = is_main != 0 || level >= MPI_THREAD_SERIALIZED;
  MF_USER_CHECK(
      may_call,
      "MPI was started for its first thread alone; start it with MPI_THREAD_SERIALIZED or more");
  return lock;
}

void check_mpi(int result, const char* call) {
  if (result == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  const bool known = MPI_Error_string(result, text, &length) == MPI_SUCCESS;
  throw Error(formatted("{} failed: {}", call, known ? text : "unknown error"));
}

}  // namespace meshfuse
