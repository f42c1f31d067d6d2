#pragma once

#include "device/device.h"

namespace meshfuse {

/// Runs each piece of work at once on the calling thread, with the schedules of an H100.
std::shared_ptr<Device> make_host_device(bool checked);

}  // namespace meshfuse
