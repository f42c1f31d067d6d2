#pragma once

#include "runtime/driver.h"
#include "runtime/world_state.h"

namespace meshfuse {

/// A rank's plan with its kernels and library calls made ready on the device.
class LoadedPlan {
 public:
  using Buffers = std::vector<std::shared_ptr<std::byte>>;

  LoadedPlan(RankPlan plan, const Graph& graph, WorldState& state);

  const RankPlan& plan() const { return plan_; }
  /// Puts the steps in the stream.
  void run(const std::map<ValueId, Number>& scalars, const Buffers& buffers);

 private:
  struct Step {
    std::shared_ptr<LoadedKernel> kernel;
    Launch launch;
    std::shared_ptr<std::byte> table;
    std::shared_ptr<LoadedProduct> product;
  };

  void compile_missing_kernels();
  Step load(const KernelStep& kernel);
  void launch(const KernelStep& kernel, Step& step, const std::map<ValueId, Number>& scalars,
              const Buffers& buffers);
  void exchange(const LocalExchange& local, const Buffers& buffers);

  RankPlan plan_;
  const Graph& graph_;
  WorldState& state_;
  // One for each of the plan's.
  std::vector<Step> steps_;
};

}  // namespace meshfuse
