#pragma once

#include "ir/graph.h"

namespace meshfuse {

/// Rows that lie across memory cost a sector for each element. Where many are looked up, this
/// stores the table row by row first. Every value must have its layout.
Graph turn_tables(const Graph& graph);

}  // namespace meshfuse
