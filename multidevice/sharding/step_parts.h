// Parts of a rank's steps, along one dimension.
#pragma once

#include "sharding/local_program.h"

namespace meshfuse {

/// For each value, the dimension along which a part of a step needs only the same part of it; none
/// if it needs all of it.
using Needs = std::map<ValueId, std::optional<int>>;

void add_need(Needs& needs, ValueId value, std::optional<int> dim);

/// Adds the value, and all in whose memory it may lie: what it is a view of, and the source of a
/// move.
void add_need_in_place(Needs& needs, ValueId value, std::optional<int> dim, const Graph& graph);

/// What such parts of the `open` values need of the stored ones that they are computed from.
Needs needs_of(Needs open, const Stored& stored, const Graph& graph);

/// A step of one task, or a library call: the least that is cut as a whole.
using Work = LocalProgram::Step;
using Steps = std::vector<LocalProgram::Step>;

int axis_count(const Work& work);
/// What it writes, with the dimension of each that runs along an axis.
Needs results_of(const Work& work, std::optional<int> axis);
Needs needs_of(const Work& work, std::optional<int> axis, const Graph& graph);

/// The steps for some spans along an axis; none if it cannot be cut so.
std::optional<Steps> part_of(const Work& work, int axis, const std::vector<Span>& spans,
                             const Frame& frame);

}  // namespace meshfuse
