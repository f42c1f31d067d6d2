#pragma once

#include "access/body.h"

namespace meshfuse {

/// A value in memory, at an index over the task's variables.
struct Reference {
  ValueId value;
  DType type;
  bool is_store;
  Index index;
  Conditions conditions;
  const Storage* storage;
  /// What is really there, if `storage` is as `shifted_to` gives it.
  const Storage* unshifted = nullptr;
  /// Which of each piece's peers. One that has fewer repeats its last. It follows the reference
  /// for the peer before.
  size_t peer = 0;
};

/// Whether the storage is one piece that starts at index zero, which any index can address.
bool is_one_box(const Storage& storage);

/// Cuts the iteration space into pieces within which every reference is strided, and gives the
/// body its axes, its piece table and an access for each reference.
Body assign_addresses(std::unique_ptr<ExprPool> pool, const Index& variables, const Task& task,
                      std::vector<Reference> references, std::vector<Operation> operations);

/// Splits axes where an address divides them evenly, so that a reshape that did not cancel leaves
/// plain strides for the schedulers to see.
void split_axes_at_divisions(Body& body);

}  // namespace meshfuse
