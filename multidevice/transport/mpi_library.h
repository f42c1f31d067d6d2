// What all of a process's uses of MPI share.
#pragma once

#include <mpi.h>

#include <mutex>
#include <string>

namespace meshfuse {

/// Starts MPI if the program has not, and then also finalizes it at exit. That start cannot be
/// called off, so the process ends if it outlasts the deadline.
void start_mpi(double timeout_seconds);
bool mpi_is_started();
bool mpi_is_finalized();
/// Needs no start.
std::string mpi_version();

/// MPI_Finalize waits for every rank. After a failure it gets a deadline, and with none it is left
/// out, so that the launcher ends the job.
void limit_finalizing(double seconds);

/// One thread at a time calls MPI. Throws if MPI was started for another thread alone.
[[nodiscard]] std::unique_lock<std::mutex> lock_mpi();

void check_mpi(int result, const char* call);

#define MF_MPI(name, ...) check_mpi(((void)lock_mpi(), name(__VA_ARGS__)), #name)

}  // namespace meshfuse
