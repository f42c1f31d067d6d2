#pragma once

#include <functional>

#include "meshfuse/world.h"

namespace meshfuse {

/// Microseconds for one call, over several batches, on the rank whose median is highest. Where
/// ranks share a device, a batch lasts until all have done it.
struct Timing {
  double median, least, most;
};

/// Times batches of back-to-back calls with device events, after a warm-up. With `captured`, a
/// batch on a GPU is one CUDA graph, which leaves the host's share out. Collective.
Timing time_calls(const World& world, const std::function<void()>& call, bool captured = false);

/// A call's microseconds before its first exchange, from there to the end of its last, and after.
/// On `peer` the kernels that reach other ranks are the exchange.
struct Stages {
  double before, exchange, after;
};

/// For each stage, the highest of the ranks' medians. It puts events between the steps, so the sum
/// may be more than a call takes. Collective.
Stages time_stages(const World& world, const std::function<void()>& call);

/// Bytes read plus bytes written in a microsecond, by a large copy on rank 0's device. Collective.
double copy_rate(const World& world);

}  // namespace meshfuse
