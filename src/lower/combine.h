#pragma once

#include "lower/emitter.h"

namespace meshfuse {

/// A reduction's totals so far in each thread, one for each of the thread's rows or columns.
struct Totals {
  const Operation* reduction;
  std::vector<Register> values;
};

/// Combines totals among the threads, and the blocks of a cluster, that share a row or a column.
/// All of them end with the same result, summed in an order that the loop domain fixes.
class Combiner {
 public:
  Combiner(const LoopDomain& loop, Kernel& kernel, Emitter& emitter)
      : loop_(loop), kernel_(kernel), emitter_(emitter) {}

  /// A block may write to another's shared memory only once that has started. This waits for them
  /// all, the first time, and must not be in a loop.
  void await_cluster();

  /// `copy` is 0 or 1. A loop must alternate, since nothing else keeps a fast thread's next totals
  /// from a slow thread that still reads the last.
  void combine(std::vector<Totals>& totals, Role role, Expr copy);

 private:
  // Threads `stride` apart, of which runs of `lanes` are in one warp.
  struct Team {
    int64_t stride, size, lanes;
  };
  // A value goes to `slot` in each of `blocks` blocks, written by the `writers` that hold it.
  struct Exchange {
    Expr slot;
    int64_t slots, blocks, writers;
  };

  Team team_of(int64_t stride, int64_t size) const;
  void shuffle(std::vector<Totals>& totals, int64_t stride, int64_t lanes);
  void exchange(std::vector<Totals>& totals, const Team& team, const Exchange& exchange, Expr copy);
  Register guard(Expr condition);

  const LoopDomain& loop_;
  Kernel& kernel_;
  Emitter& emitter_;
  bool cluster_has_started_ = false;
};

/// The reduction's op on two registers.
Register combined(Emitter& emitter, const Operation& reduction, Register a, Register b);
/// `value` where `guard` is non-negative or there is none, and else the reduction's identity.
Register masked(Emitter& emitter, const Operation& reduction, Register value, Register guard);

}  // namespace meshfuse
