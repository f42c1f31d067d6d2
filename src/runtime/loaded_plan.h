#pragma once

#include <deque>

#include "runtime/driver.h"
#include "runtime/replays.h"
#include "runtime/world_state.h"

namespace meshfuse {

/// A rank's plan with its kernels and library calls made ready on the device.
class LoadedPlan {
 public:
  /// An argument or some scratch: the pointer that kernels get, and what keeps the memory.
  struct Memory {
    std::byte* start;
    const std::shared_ptr<std::byte>* owner;
  };

  /// `tag` is the plan's in the ranks' ledgers.
  LoadedPlan(RankPlan plan, const Graph& graph, int tag, WorldState& state);

  const RankPlan& plan() const { return plan_; }

  /// Puts the steps in the stream. `memories` has the arguments, the workspace and the exposed
  /// scratch.
  void run(const std::map<ValueId, Number>& scalars, const std::vector<Memory>& memories);

 private:
  struct KernelCall {
    const LoweredKernel* lowered;
    std::shared_ptr<LoadedKernel> kernel;
    Launch launch;
    bool meets;
    std::shared_ptr<std::byte> table{};
  };
  struct LibraryCall {
    const LibraryCalls* planned;
    std::shared_ptr<LoadedCall> loaded;
  };
  struct ExchangeCall {
    // With no pointers.
    Exchange exchange;
    // A buffer and the bytes into it, for each send, each receive, and both ends of each
    // collective.
    std::vector<std::optional<std::pair<BufferId, int64_t>>> places;
  };
  struct Step {
    std::variant<KernelCall, LibraryCall, ExchangeCall, const LocalMeeting*, StreamStep> call;
    // For profilers, and for errors.
    std::string name;
  };

  struct Touch {
    const std::byte *begin, *end;
    bool is_written;
  };

  void compile_missing_kernels();
  Step load(const KernelStep& kernel);
  Step load(const LibraryCalls& calls);
  Step load(const LocalExchange& local);
  Step load(const LocalMeeting& meeting);
  Step load(StreamStep step);
  std::string name_exchange(ValueId reshard) const;
  bool gains_from_replays() const;

  const Memory& memory_of(BufferId buffer) const;
  std::byte* start_of(BufferId buffer) const;
  void fill_in(const std::map<ValueId, Number>& scalars);
  void fill_in(KernelCall& step, const std::map<ValueId, Number>& scalars) const;
  void hold_for_capture() const;
  std::optional<std::vector<Touch>> touched_by(size_t step) const;
  std::vector<bool> side_by_side() const;
  void run_steps(const std::vector<bool>& are_beside = {});
  void run_step(size_t position);
  void run(StreamStep step);
  void run(const LibraryCall& step) const;
  void run(const ExchangeCall& step, const std::string& name);

  RankPlan plan_;
  const Graph& graph_;
  int tag_;
  std::vector<size_t> meeting_tags_;
  WorldState& state_;
  std::vector<Step> steps_;
  std::vector<Replays::Kernel> kernels_;
  int64_t bytes_from_peers_ = 0;
  bool has_messages_ = false;
  std::optional<Replays> replays_;
  // Those of the call at hand.
  const std::vector<Memory>* memories_ = nullptr;
  std::vector<std::byte*> library_pointers_;
  std::deque<std::shared_ptr<Event>> marks_;
  bool is_forked_ = false, is_in_meeting_ = false;
};

}  // namespace meshfuse
