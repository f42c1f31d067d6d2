#pragma once

#include <map>
#include <vector>

#include "lower/lower.h"

// The first half of lowering: where each stage reads and writes, and how wide.
namespace meshfuse {

struct PlannedAccess {
  VectorAccess vector;
  /// The shared array that a load is read from or copied to, if any.
  std::optional<int> shared_array{};
  /// For a copy, the address in that array.
  Expr target{};
};

struct PlannedStage {
  std::vector<UnrolledLoop> loops;
  /// Where a point is in the stage's domain.
  Conditions conditions;
  /// By the body's access.
  std::map<int, PlannedAccess> accesses{};
  /// By the body's operation: its expressions at the stage's indices.
  std::map<int, std::vector<Expr>> exprs{};
};

/// Plans every stage, and gives `kernel` its shared arrays.
std::vector<PlannedStage> plan_accesses(const Body& body, const Schedule& schedule,
                                        const Position& position, Kernel& kernel);

}  // namespace meshfuse
