#include "transport/peers.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "base/check.h"
#include "base/host.h"
#include "base/integer.h"
#include "device/cuda/printer.h"

namespace meshfuse {
namespace {

// A place, and then the table of mapped blocks.
constexpr int64_t kPlaceBytes = 2 * MappedBlocks::kTableBytes;
constexpr double kTestSeconds = 20;
// A meeting's tag has its plan's above its position in that.
constexpr int kPositionBits = 9;
static_assert(kTagModulus << kPositionBits == 1 << kTagBits);

}  // namespace

Peers::Peers(Group& group, Device& device, const Machine& machine,
             std::function<void()> synchronize)
    : group_(group),
      device_(device),
      commons_(group.commons()),
      synchronize_(std::move(synchronize)),
      alarm_(device.allocate_staging(sizeof(MeetingAlarm))) {
  alarm() = {};
  islands_ = form_islands(machine, map_places(machine), problem_);
  ranks_ = island_of(group_.rank(), islands_);
  const std::vector<std::string> devices = group_.all_gather(device_.identity());
  are_on_one_device_ = std::ranges::count(devices, devices[0]) == group_.size();
  for (const std::string& each : devices) {
    const int sharers = std::ranges::count(devices, each);
    if (!device_.is_host()) islands_.ranks_on_gpu = std::max(islands_.ranks_on_gpu, sharers);
  }
  for (const bool opens : {true, false}) {
    const Kernel kernel = lone_meeting(opens, !opens, islands_.ranks_on_gpu > 1);
    (opens ? opener_ : closer_) = device_.load(kernel, print_cuda(kernel));
  }
  const std::vector<std::string> faults = group_.all_gather(passes_test() ? "" : fault());
  const std::vector<int> tested = islands_.first_ranks;
  for (const int rank : sequence(faults.size())) {
    if (faults[rank].empty()) continue;
    problem_ = formatted("in the test of rank {}, {}", rank, faults[rank]);
    for (const int other : sequence(faults.size())) {
      if (tested[other] == tested[rank])
        std::tie(islands_.first_ranks[other], islands_.numbers[other]) = std::pair(other, 0);
    }
  }
  if (island_of(group_.rank(), islands_).size() == 1) {
    ranks_ = {};
    device_.export_blocks(false);
  }
  reset_place(group_.timeout_seconds());
  if (commons_ == nullptr) {
    blocks_ = std::make_unique<MappedBlocks>(group_, device_, ranks_,
                                             place_.get() + MappedBlocks::kTableBytes);
  }
}

std::vector<Reach> Peers::map_places(const Machine& machine) {
  const int own = group_.rank();
  std::string handle;
  std::string reason = "no link joins their devices";
  try {
    device_.export_blocks(commons_ == nullptr);
    place_ = device_.new_block(kPlaceBytes);
    if (commons_ == nullptr) handle = device_.handle_of(place_);
  } catch (const Error& error) {
    device_.export_blocks(false);
    place_ = device_.new_block(kPlaceBytes);
    reason = error.what();
  }
  if (commons_ != nullptr) commons_->places[own] = place_;
  const std::vector<std::string> handles = group_.all_gather(handle);
  std::vector<int> reached;
  for (const int rank : sequence(group_.size())) {
    if (machine.host_of(rank) != machine.host_of(own)) continue;
    try {
      if (rank == own) {
        places_.emplace(rank, place_);
      } else if (commons_ != nullptr && device_.admit(*commons_->devices[rank])) {
        places_.emplace(rank, commons_->places[rank]);
      } else if (!handle.empty() && !handles[rank].empty()) {
        places_.emplace(rank, device_.map(handles[rank], kPlaceBytes));
      }
    } catch (const Error& error) {
      reason = error.what();
    }
    if (places_.contains(rank)) reached.push_back(rank);
  }
  const std::vector<std::string> reasons = group_.all_gather(reason);
  std::vector<Reach> reaches;
  for (std::vector<int>& ranks : group_.all_gather_of(reached))
    reaches.push_back({std::move(ranks), reasons[reaches.size()]});
  return reaches;
}

// No rank goes on until all places are ready for signals.
void Peers::reset_place(double timeout_seconds) {
  timeout_seconds_ = timeout_seconds;
  const auto fresh = std::make_unique<MeetingPlace>();
  for (size_t number = 0; number < ranks_.size(); ++number) {
    fresh->slots_at_peers[number] = reinterpret_cast<PeerSlot*>(places_.at(ranks_[number]).get()) +
                                    islands_.numbers[group_.rank()];
  }
  fresh->timeout_nanoseconds = static_cast<int64_t>(std::min(timeout_seconds, 1e9) * 1e9);
  fresh->peers_are_reliable = commons_ != nullptr ? 1 : 0;
  fresh->alarm = &(alarm() = {});
  device_.copy(place_.get(), reinterpret_cast<const std::byte*>(fresh.get()), sizeof *fresh);
  synchronize_();
  group_.all_gather("");
}

// Peers must see each other's stores, and their kernels must run while this rank's wait.
bool Peers::passes_test() {
  reset_place(std::min(group_.timeout_seconds() / 2, kTestSeconds));
  for (const int round : {1, 2}) {
    Meeting trial = meeting_of_all(round);
    trial.windows[trial.window_count++] = {int64_t{round} * group_.size() + group_.rank(), nullptr};
    launch(*opener_, trial);
    launch(*closer_, trial);
  }
  if (has_gates()) pass_gate("the other ranks");
  synchronize_();
  const auto found = std::make_unique<MeetingPlace>();
  device_.copy(reinterpret_cast<std::byte*>(found.get()), place_.get(), sizeof *found);
  synchronize_();
  for (size_t number = 0; number < ranks_.size() && alarm().fault == 0; ++number) {
    if (found->slots[number].windows[0] != int64_t{2} * group_.size() + ranks_[number])
      alarm().fault = int64_t{kPeerIsElsewhere} * kMostPeers + static_cast<int64_t>(number);
  }
  return alarm().fault == 0;
}

// CUDA wants a process's blocks to outlive the mappings of them. So they last as long as the
// process, unless all ranks end their worlds at about this time.
Peers::~Peers() {
  try {
    for (const std::shared_ptr<Event> end = device_.record(); !end->reached();) let_others_run(0);
    if (!blocks_ || device_.is_host()) return;
    blocks_->unmap_others();
    places_.clear();
    if (group_.all_are_leaving()) return;
  } catch (const std::exception& error) {
    if (!group_.has_failed()) notice(error.what());
  }
  keep_until_exit(std::move(blocks_));
  keep_until_exit(place_);
}

bool Peers::can_reach(const std::byte* address) const {
  if (blocks_) return blocks_->shifts_for(address) != nullptr;
  return are_on_one_device_ || device_.arena().contains(address);
}

void Peers::share_arena() {
  if (blocks_) blocks_->update(synchronize_);
}

Meeting Peers::meeting(uint64_t peers, size_t tag) const {
  return {place(), peers, static_cast<int>(tag % (1 << kTagBits)), 0, 0, 0, {}};
}

size_t Peers::name_meeting(int plan, int position, const std::string& name) {
  const int64_t tag = plan % kTagModulus << kPositionBits | position % (1 << kPositionBits);
  names_[tag] = name;
  return tag;
}

Meeting Peers::meeting_of_all(size_t tag) const {
  return meeting(~uint64_t{0} >> (kMostPeers - ranks_.size()), tag);
}

Meeting::Window Peers::window(const std::byte* start) const {
  return {reinterpret_cast<intptr_t>(start), blocks_ ? blocks_->shifts_for(start) : nullptr};
}

std::byte* Peers::slots_for(int window) const {
  return place_.get() + offsetof(PeerSlot, windows) + window * sizeof(int64_t);
}

void Peers::pass_gate(const std::string& what) {
  constexpr int kEagerPolls = 1 << 16;
  const int64_t all = ++gates_passed_ * group_.size();
  const auto is_open = [&] { return commons_->arrivals_at_gates >= all; };
  ++commons_->arrivals_at_gates;
  for (int poll = 0; poll < kEagerPolls; ++poll) {
    if (is_open()) return;
  }
  group_.wait_until(is_open, what);
}

std::string Peers::fault() const {
  const int64_t code = std::atomic_ref(alarm().fault).load();
  const int rank = ranks_.at(code % kMostPeers);
  switch (code / kMostPeers) {
    case kPeerIsLate:
      return formatted("a kernel gave up after {} s of waiting for rank {}", timeout_seconds_,
                       rank);
    case kPeerIsElsewhere:
      return group_.ledger().clash(
          group_.rank(), static_cast<int>(alarm().own_tag >> kPositionBits), rank,
          static_cast<int>(alarm().their_tag >> kPositionBits), kTagModulus);
    default: return formatted("rank {} has left an exchange", rank);
  }
}

void Peers::check() {
  const int64_t cause = std::atomic_ref(alarm().fault).load() / kMostPeers;
  if (cause == kNoFault) return;
  const std::string& step = names_[std::atomic_ref(alarm().own_tag).load()];
  if (cause == kPeerIsElsewhere) throw UsageError(fault());
  if (cause == kPeerIsLate) return group_.give_up(step);
  // A rank that leaves has a reason, which says more than that it left. It tells that once its
  // peers have closed, and those may be waiting for this rank.
  abort();
  group_.wait_until([] { return false; }, step);
}

void Peers::abort() {
  if (std::exchange(has_left_, true) || ranks_.empty()) return;
  std::atomic_ref(alarm().is_called_off).store(1);
  Meeting last = meeting_of_all(0);
  last.is_leaving = 1;
  try {
    if (!device_.is_capturing()) launch(*closer_, last);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device has no kernel to end.
  }
}

void Peers::launch(const LoadedKernel& kernel, const Meeting& meeting) const {
  kernel.launch({1, {}, {}, nullptr, nullptr, meeting});
}

}  // namespace meshfuse
