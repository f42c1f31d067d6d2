// What a process's uses of NCCL share.
#pragma once

#include <nccl.h>

#include "base/shared_library.h"
#include "transport/transport.h"

namespace meshfuse {

// clang-format off
#define MF_NCCL_FUNCTIONS(X)                                                                      \
  X(ncclAllGather) X(ncclAllReduce) X(ncclBroadcast) X(ncclCommAbort) X(ncclCommCount)            \
  X(ncclCommCuDevice) X(ncclCommDestroy) X(ncclCommFinalize) X(ncclCommGetAsyncError)             \
  X(ncclCommInitRankConfig) X(ncclCommSplit) X(ncclCommUserRank) X(ncclGetErrorString)            \
  X(ncclGetLastError) X(ncclGetUniqueId) X(ncclGetVersion) X(ncclGroupEnd) X(ncclGroupStart)      \
  X(ncclRecv) X(ncclReduce) X(ncclReduceScatter) X(ncclSend)
// clang-format on

// A framework brings its own NCCL, and a process can have only one of that name.
MF_LAZY_LIBRARY(nccl, MF_NCCL_FUNCTIONS, "libnccl.so.2", "NCCL cannot be loaded")

inline void check_nccl(ncclResult_t result, const char* call) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  throw Error(formatted("{} failed: {}. {}", call, nccl().ncclGetErrorString(result),
                        nccl().ncclGetLastError(nullptr)));
}

#define MF_NCCL(name, ...) check_nccl(nccl().name(__VA_ARGS__), #name)

/// An NCCL transport's communicator of all ranks.
ncclComm_t communicator_of(const Transport& transport);

}  // namespace meshfuse
