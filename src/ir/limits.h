#pragma once

#include <cstdint>

// The stated limits on programs.
namespace meshfuse {

inline constexpr int kMaxDimensions = 16;
inline constexpr int kMaxOps = 250000;
inline constexpr int kMaxMeshes = 1024;
inline constexpr int kMaxScheduleSteps = 256;
inline constexpr int kMaxTokens = 4000000;
inline constexpr int kMaxRanks = 1 << 20;
inline constexpr int kMaxNesting = 200;
inline constexpr int kMaxTokensInStatement = 20000;
inline constexpr int64_t kMaxProgramBytes = int64_t{16} << 20;
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

}  // namespace meshfuse
