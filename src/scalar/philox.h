#pragma once

#include <array>
#include <cstdint>

namespace meshfuse {

/// Philox4x32-10, with `seed` for its key and `counter` for the low half of its counter.
inline std::array<uint32_t, 4> philox(uint64_t seed, uint64_t counter) {
  std::array<uint32_t, 4> words = {static_cast<uint32_t>(counter),
                                   static_cast<uint32_t>(counter >> 32), 0, 0};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{words[0]} * 0xD2511F53;
    const uint64_t second = uint64_t{words[2]} * 0xCD9E8D57;
    words = {static_cast<uint32_t>(second >> 32) ^ words[1] ^
                 (static_cast<uint32_t>(seed) + round * 0x9E3779B9),
             static_cast<uint32_t>(second),
             static_cast<uint32_t>(first >> 32) ^ words[3] ^
                 (static_cast<uint32_t>(seed >> 32) + round * 0xBB67AE85),
             static_cast<uint32_t>(first)};
  }
  return words;
}

}  // namespace meshfuse
