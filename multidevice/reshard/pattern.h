#pragma once

#include <string_view>
#include <vector>

#include "base/machine.h"
#include "meshfuse/layout.h"

// What a reshard looks like as a whole. All ranks reach the same answers.
namespace meshfuse {

/// The collective whose pattern the reshard has, or "send_recv".
std::string_view collective_name(const Layout& source, const Layout& target, const Shape& shape);

/// For the patterns that a transport may have an algorithm for.
std::optional<CollectiveKind> collective_kind(const Layout& source, const Layout& target,
                                              const Shape& shape);
/// For such a pattern, the ranks that take part together with `rank`; none if it takes no part.
std::vector<int> collective_ranks(const Layout& source, const Layout& target, const Shape& shape,
                                  int rank);

/// Whether each message is one run of a source that is stored densely in `order`.
bool messages_are_runs(const Layout& source, const Layout& target, const Shape& shape,
                       const std::vector<int>& order);

}  // namespace meshfuse
