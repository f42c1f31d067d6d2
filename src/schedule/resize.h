#pragma once

#include <vector>

#include "access/body.h"

namespace meshfuse {

/// The task in parts that each lie between two seams of its resize ops, and so neither test for a
/// source nor compute the others. None if the seams are too close in memory for that.
std::vector<Task> cut_at_seams(const Task& task, const Body& body);

/// Where close seams cut an axis into a few equal parts, gives each thread a vector of every part.
/// It then tests for no source, and reads once what several parts need, as a rotation by half does.
void unroll_across_seams(Body& body);

}  // namespace meshfuse
