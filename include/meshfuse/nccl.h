// For programs that use NCCL themselves. meshfuse.h does not include it.
#pragma once

#include "meshfuse/world.h"

struct ncclComm;

namespace meshfuse {

/// A world of an ncclComm_t's processes, with their ranks and GPUs. It splits a communicator of
/// its own from that, so the caller's is never aborted or destroyed. Collective.
World join_nccl(ncclComm* communicator, const WorldOptions& options = {});

}  // namespace meshfuse
