#pragma once

#include "access/body.h"

namespace meshfuse {

/// What an operation of a body that reduces must wait for, and where its value changes. A store
/// changes where its address does.
struct Dependence {
  /// The reductions along rows that it waits for, one after another.
  int level = 0;
  /// Whether it waits for a reduction down columns.
  bool follows_columns = false;
  bool across = true, along = true;

  bool varies(Role role) const { return role == Role::Along ? along : across; }
};

/// One for each operation. In a body that does not reduce, all count as changing everywhere.
std::vector<Dependence> dependences_of(const Body& body);

/// The operations that must run through a row once `level` reductions are done: stores, the next
/// reductions, and checks of ids that nothing else needs.
std::vector<int> work_along_rows(const Body& body, const std::vector<Dependence>& dependences,
                                 int level);

}  // namespace meshfuse
