#pragma once

#include <map>
#include <vector>

#include "access/dependence.h"
#include "lower/lower.h"

// The first half of lowering: where each stage reads and writes, and how wide.
namespace meshfuse {

struct PlannedAccess {
  VectorAccess vector;
  /// The shared array that a load is read from or copied to, if any.
  std::optional<int> shared_array{};
  /// For a copy, the address in that array.
  Expr target{};

  bool reads_shared() const { return shared_array && !target; }
};

struct PlannedStage {
  LoopNest nest;
  /// By the body's operation.
  std::vector<Dependence> dependences;
  std::vector<bool> needed;
  /// By the body's access.
  std::map<int, PlannedAccess> accesses{};
  /// By the body's operation: its expressions at the stage's indices.
  std::map<int, std::vector<Expr>> exprs{};

  /// Where an operation is to happen: within the domain, as far as it changes there.
  Conditions conditions_for(const Body& body, int operation) const;
};

/// Plans every stage, and gives `kernel` its shared arrays.
std::vector<PlannedStage> plan_accesses(const Body& body, const Schedule& schedule,
                                        const Position& position, Kernel& kernel);

}  // namespace meshfuse
