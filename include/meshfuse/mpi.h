// For programs that use MPI themselves. meshfuse.h does not include it.
#pragma once

#include <mpi.h>

#include "meshfuse/world.h"

namespace meshfuse {

/// A world of the communicator's processes, with their ranks in it. It works on duplicates, so the
/// caller may go on using the communicator, or free it. End the world before MPI_Finalize.
/// Collective.
World join_mpi(MPI_Comm communicator, const WorldOptions& options = {});

}  // namespace meshfuse
