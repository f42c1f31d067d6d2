#pragma once

#include "access/body.h"

// Ways to spare a large body the generality of its table of pieces.
namespace meshfuse {

/// The task in parts whose pieces have one shape, so that more of their strides are known. Those
/// with little of the work stay together. None if that gains nothing.
std::vector<Task> cut_by_piece_shape(const Task& task, const Body& body);

/// The task up to the end of the last whole round of a cycle, and the rest. None if it ends there.
std::vector<Task> cut_after_whole_cycles(const Task& task, const Body& body);

/// Where pieces lie close together at even steps, makes them an axis. One block then takes them
/// side by side, and moves whole cache lines. Returns whether it did.
bool fold_close_pieces(Body& body);

}  // namespace meshfuse
