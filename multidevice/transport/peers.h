#pragma once

#include "transport/commons.h"
#include "transport/islands.h"
#include "transport/mapped_blocks.h"

namespace meshfuse {

/// The `peer` transport: the ranks whose memory this one's kernels can use, and the meetings in
/// which they do.
class Peers {
 public:
  /// Finds which ranks can map each other, and tests that. Collective.
  Peers(Group& group, Device& device, const Machine& machine, std::function<void()> synchronize);
  ~Peers();

  const Islands& islands() const { return islands_; }
  /// Why some ranks of one host are on different islands; empty if none are.
  const std::string& problem() const { return problem_; }

  /// Whether the peers can use the memory at an address.
  bool can_reach(const std::byte* address) const;
  /// Whether they can use all that the arena deals out, with no call of `share_arena`.
  bool reach_arena_at_once() const { return commons_ != nullptr; }
  /// Collective.
  void share_arena();

  /// With no windows yet. `peers` has a bit for each peer's number.
  Meeting meeting(uint64_t peers, size_t tag) const;
  /// The tag of one of a plan's meetings, counted from 0. Errors call it by that name.
  size_t name_meeting(int plan, int position, const std::string& name);
  Meeting::Window window(const std::byte* start) const;
  /// The pointer that a kernel takes for one of a meeting's windows.
  std::byte* slots_for(int window) const;

  /// Whether ranks must pass a gate before and after they launch a meeting. In one process a driver
  /// call can wait for every rank's kernels, so none may be made while one of those waits for a
  /// kernel that is not launched yet.
  bool has_gates() const { return commons_ != nullptr && !device_.is_host(); }
  void pass_gate(const std::string& what);

  /// Throws if a meeting has failed.
  void check();
  /// Ends this rank's waits, and those of others for it.
  void abort();

 private:
  MeetingPlace* place() const { return reinterpret_cast<MeetingPlace*>(place_.get()); }
  MeetingAlarm& alarm() const { return *reinterpret_cast<MeetingAlarm*>(alarm_.get()); }
  std::vector<Reach> map_places(const Machine& machine);
  Meeting meeting_of_all(size_t tag) const;
  void reset_place(double timeout_seconds);
  bool passes_test();
  std::string fault() const;
  void launch(const LoadedKernel& kernel, const Meeting& meeting) const;

  Group& group_;
  Device& device_;
  Commons* commons_;
  std::function<void()> synchronize_;
  bool are_on_one_device_ = false;
  Islands islands_;
  // The rank of each peer number.
  std::vector<int> ranks_;
  std::string problem_;
  std::shared_ptr<std::byte> place_, alarm_;
  // By rank, those that this one can reach.
  std::map<int, std::shared_ptr<std::byte>> places_;
  std::unique_ptr<MappedBlocks> blocks_;
  std::shared_ptr<LoadedKernel> opener_, closer_;
  std::map<int64_t, std::string> names_;
  double timeout_seconds_ = 0;
  int64_t gates_passed_ = 0;
  bool has_left_ = false;
};

}  // namespace meshfuse
