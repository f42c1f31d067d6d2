#pragma once

#include "device/device.h"
#include "device/host/checker.h"

namespace meshfuse {

/// Work is done by the time that a call returns. `checked` turns on the executor's checks. A wait
/// for a peer ends if `is_called_off` says so.
std::shared_ptr<Device> make_host_device(bool checked, std::function<bool()> is_called_off);

/// For a host device with checks on.
const MemoryCounts& counts_of_last_stores_to_peers(const Device& device);

}  // namespace meshfuse
