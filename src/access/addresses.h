#pragma once

#include "access/body.h"
#include "access/trace.h"

namespace meshfuse {

/// A value in memory, at an index over the iteration space's variables.
struct Reference {
  ValueId value;
  DType type;
  bool is_store;
  Index index;
  const Storage* storage;
};

/// Cuts the iteration space into pieces within which every reference is strided, and gives the
/// body its axes, its piece table and an access for each reference.
Body assign_addresses(std::unique_ptr<ExprPool> pool, const std::vector<Expr>& variables,
                      const Extents& extents, const std::vector<Reference>& references);

}  // namespace meshfuse
