#pragma once

#include "runtime/driver.h"
#include "runtime/world_state.h"

namespace meshfuse {

/// A rank's plan with its kernels and library calls made ready on the device.
class LoadedPlan {
 public:
  /// An argument or the workspace: the pointer that kernels get, and what keeps the memory.
  struct Memory {
    std::byte* start;
    const std::shared_ptr<std::byte>* owner;
  };

  LoadedPlan(RankPlan plan, const Graph& graph, WorldState& state);

  const RankPlan& plan() const { return plan_; }
  /// Puts the steps in the stream. `memories` has the arguments and then the workspace.
  void run(const std::map<ValueId, Number>& scalars, const std::vector<Memory>& memories);

 private:
  struct KernelCall {
    const LoweredKernel* lowered;
    std::shared_ptr<LoadedKernel> kernel;
    Launch launch;
    std::shared_ptr<std::byte> table{};
  };
  struct ProductCall {
    const LocalProduct* product;
    std::shared_ptr<LoadedProduct> loaded;
  };
  struct ExchangeCall {
    // With no pointers.
    Exchange exchange;
    // A buffer and the bytes into it, for each send, each receive, and both ends of each
    // collective.
    std::vector<std::optional<std::pair<BufferId, int64_t>>> places;
    std::string what;
  };
  struct Call;

  void compile_missing_kernels();
  KernelCall load(const KernelStep& kernel);
  ProductCall load(const LocalProduct& product);
  ExchangeCall load(const LocalExchange& local);
  void run(KernelCall& step, const Call& call);
  static void run(const ProductCall& step, const Call& call);
  void run(const ExchangeCall& step, const Call& call);

  RankPlan plan_;
  const Graph& graph_;
  WorldState& state_;
  std::vector<std::variant<KernelCall, ProductCall, ExchangeCall>> steps_;
};

}  // namespace meshfuse
