#pragma once

namespace meshfuse {

/// The exchanges that a transport may have an algorithm of its own for.
enum class CollectiveKind { AllGather, Broadcast, AllReduce, ReduceScatter, Reduce };

}  // namespace meshfuse
