#pragma once

#include <map>

#include "device/device.h"

namespace meshfuse {

/// Runs a plan's launches and library calls as recordings, which on a GPU are CUDA graphs. Launches
/// are brought up to date in a recording. Library calls cannot be, so there is one for each set of
/// pointers that those have had twice.
class Replays {
 public:
  struct Kernel {
    const LoadedKernel* kernel;
    const Launch* launch;
  };

  /// `work` launches the kernels in this order. Returns whether it was replayed.
  bool run(Device& device, const std::vector<std::byte*>& library_pointers,
           const std::vector<Kernel>& kernels, const std::function<void(bool records)>& work);

 private:
  struct Entry {
    std::unique_ptr<Recording> recording;
    std::vector<Launch> launches;
  };

  std::map<std::vector<std::byte*>, Entry> entries_;
};

}  // namespace meshfuse
