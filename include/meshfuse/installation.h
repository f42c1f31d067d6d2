// What this process has to work with.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace meshfuse {

std::string version();

struct Gpu {
  std::string name;
  /// Such as 90.
  int architecture;
  int64_t bytes;
  /// The other GPUs whose memory it can map.
  std::vector<int> peers;
};

/// Those that are visible, by CUDA's numbers.
std::vector<Gpu> gpus();

struct Library {
  std::string name;
  /// One of these two is empty.
  std::string version, problem;
  /// What needs it.
  std::string use;
};

/// Loads each library that meshfuse can use.
std::vector<Library> libraries();

}  // namespace meshfuse
