#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace meshfuse {

/// A seeded chain of ops on any views and shardings. With `reduces` it also has ops that round.
std::string random_program(uint64_t seed, int ranks, bool reduces);

/// Leaves out statements, ops and parts of layouts, and makes numbers smaller, for as long as the
/// program `still_fails`.
std::string shrunk(std::string program, const std::function<bool(const std::string&)>& still_fails);

}  // namespace meshfuse
