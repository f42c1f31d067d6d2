#pragma once

#include <vector>

#include "meshfuse/layout.h"

// Closed-form set arithmetic along one dimension.
namespace meshfuse {

inline Span interval(int64_t start, int64_t length) { return {start, length, length, 1}; }

/// The indices in both, as disjoint non-empty spans. Each run of a result lies within one run of
/// `a` and one of `b`, and consecutive runs lie equally many of those apart.
std::vector<Span> intersect(const Span& a, const Span& b);

/// The run that holds `index`, and its place in that run.
std::pair<int64_t, int64_t> locate(const Span& span, int64_t index);

/// A one-to-one map from some indices of one line to another line.
using IndexMap = std::vector<SpanPair>;

int64_t size_of(const IndexMap& map);
IndexMap inverse(IndexMap map);
/// The indices from the `begin`th up to the `end`th, counted through the pairs in order.
IndexMap part_of(const IndexMap& map, int64_t begin, int64_t end);
/// `first`, then `second`, wherever both are defined.
IndexMap compose(const IndexMap& first, const IndexMap& second);

}  // namespace meshfuse
