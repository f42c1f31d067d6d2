#include <algorithm>
#include <thread>
#include <utility>

#include "base/check.h"
#include "base/environment.h"
#include "ir/limits.h"
#include "ir/ops/op.h"
#include "runtime/world_state.h"
#include "transport/mpi_group.h"

namespace meshfuse {
namespace {

constexpr int kMaxThreadRanks = 1024;

void check_options(const WorldOptions& options) {
  MF_USER_CHECK(options.timeout_seconds > 0, "the timeout must be positive, not {}",
                options.timeout_seconds);
  MF_USER_CHECK(options.scratch_limit.value_or(1) > 0, "the scratch limit must be positive, not {}",
                *options.scratch_limit);
  MF_USER_CHECK(options.overlap_bytes >= 0 || options.overlap_bytes == kMeasuredOverlap,
                "chunks that overlap cannot have {} bytes", options.overlap_bytes);
  MF_USER_CHECK(options.ranks >= 0, "the number of ranks must be positive, not {}", options.ranks);
}

// Tasks that each took themselves for the whole world would all seem to succeed.
void check_launcher_size(int size) {
  const auto launched = environment::launcher_size();
  MF_USER_CHECK(!launched || launched->first == size,
                "{} says that {} tasks were started, but they cannot reach each other, and this "
                "one has a world of "
                "{}. Start them with mpirun or srun --mpi=pmix, or join them by a Rendezvous",
                launched->second, launched->first, size);
}

void run_rank(const World& world, const std::function<void(const World&)>& body) {
  world.state().endpoint.or_fail([&] { body(world); });
  world.barrier();
}

void launch_threads(const WorldOptions& options, const std::function<void(const World&)>& body) {
  const int size = std::max(options.ranks, 1);
  MF_USER_CHECK(size <= kMaxThreadRanks, "{} thread ranks are more than the limit of {}", size,
                kMaxThreadRanks);
  if (options.ranks == 0) check_launcher_size(1);
  std::vector<std::unique_ptr<Group>> groups = make_thread_groups(size, options.timeout_seconds);
  const auto commons = std::make_shared<Commons>(size);
  if (size > 1) environment::give_each_stream_a_queue();
  std::vector<std::exception_ptr> errors(size);
  // They end one by one, after the threads: the CUDA driver can crash if it destroys a memory pool
  // while other threads release theirs.
  std::vector<std::shared_ptr<WorldState>> states(size);
  {
    std::vector<std::jthread> threads;
    const auto rank_main = [&](int rank) {
      try {
        states[rank] = std::make_shared<WorldState>(std::move(groups[rank]), options, commons);
        run_rank(World(states[rank]), body);
        states[rank]->endpoint.disconnect();
      } catch (...) {
        errors[rank] = std::current_exception();
      }
    };
    for (int rank = 1; rank < size; ++rank) threads.emplace_back(rank_main, rank);
    rank_main(0);
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace

const std::shared_ptr<std::byte>& WorldState::Scratch::at_least(int64_t wanted, Device& device) {
  if (wanted > bytes) {
    *this = {};
    *this = {device.allocate(wanted), wanted};
  }
  return memory;
}

int64_t WorldState::site_number(const std::string& lookup, int64_t extent) {
  const auto position =
      std::find(sites.begin(), sites.end(), std::pair(lookup, extent)) - sites.begin();
  if (position == std::ssize(sites)) sites.emplace_back(lookup, extent);
  return position + 1;
}

Fault* WorldState::fault_slot() {
  if (!fault) {
    fault = endpoint.device().allocate_staging(sizeof(Fault));
    new (fault.get()) Fault();
  }
  return reinterpret_cast<Fault*>(fault.get());
}

void WorldState::synchronize() {
  const std::lock_guard guard(mutex);
  endpoint.synchronize();
  if (!fault || fault_slot()->site == 0) return;
  const Fault found = std::exchange(*fault_slot(), {});
  const auto& [lookup, extent] = sites.at(found.site - 1);
  throw Error(unshared_fault = bad_id_message(lookup, found.id, extent));
}

void WorldState::agree(const std::function<void()>& action) {
  try {
    endpoint.agree(action);
  } catch (const Error&) {
    unshared_fault.clear();
    throw;
  }
}

World World::join(const WorldOptions& options) {
  check_options(options);
  if (!launcher_rank()) {
    MF_USER_CHECK(options.ranks <= 1,
                  "World::join gives one rank without mpirun or srun; use launch for {} threads",
                  options.ranks);
    if (options.ranks == 0) check_launcher_size(1);
    return World(
        std::make_shared<WorldState>(std::move(make_thread_groups(1, options.timeout_seconds)[0]),
                                     options, std::make_shared<Commons>(1)));
  }
  start_mpi(options.timeout_seconds);
  std::unique_ptr<Group> group = MpiGroup::join(MPI_COMM_WORLD, options.timeout_seconds);
  check_launcher_size(group->size());
  MF_USER_CHECK(options.ranks == 0 || options.ranks == group->size(),
                "{} ranks are asked for, but the launcher started {} processes", options.ranks,
                group->size());
  return World(std::make_shared<WorldState>(std::move(group), options, nullptr));
}

World World::join(const Rendezvous& rendezvous, const WorldOptions& options) {
  check_options(options);
  MF_USER_CHECK(
      rendezvous.rank >= 0 && rendezvous.rank < rendezvous.size && rendezvous.size <= kMaxRanks,
      "the rendezvous has rank {} of {}", rendezvous.rank, rendezvous.size);
  MF_USER_CHECK(rendezvous.put && rendezvous.find, "the rendezvous needs both put and find");
  MF_USER_CHECK(options.ranks == 0 || options.ranks == rendezvous.size,
                "{} ranks are asked for, but the rendezvous has {}", options.ranks,
                rendezvous.size);
  return World(std::make_shared<WorldState>(make_store_group(rendezvous, options.timeout_seconds),
                                            options, nullptr));
}

World World::duplicate() const {
  const std::lock_guard guard(state_->mutex);
  Endpoint& endpoint = state_->endpoint;
  endpoint.enter(Ledger::kDuplicate);
  return endpoint.or_fail([&] {
    endpoint.all_gather("");
    const std::shared_ptr<Commons> commons = endpoint.duplicate_commons();
    const auto state =
        std::make_shared<WorldState>(endpoint.group().duplicate(), state_->options, commons);
    state->endpoint.share_gpu_with_other_worlds();
    return World(state);
  });
}

int World::rank() const { return state_->endpoint.group().rank(); }
int World::size() const { return state_->endpoint.group().size(); }
std::string World::device() const { return state_->endpoint.device().is_host() ? "host" : "cuda"; }
std::string World::transport() const { return state_->endpoint.transport_name(); }
void World::set_stream(void* stream) const {
  const std::lock_guard guard(state_->mutex);
  state_->endpoint.device().set_stream(stream);
}

int World::device_count() const { return state_->endpoint.device_count(); }
void* World::stream() const { return state_->endpoint.device().stream(); }

std::string World::description() const {
  return fmt::format("{} {} rank{} on {} x {}", size(),
                     state_->endpoint.ranks_are_threads() ? "thread" : "process",
                     size() == 1 ? "" : "s", device_count(),
                     state_->endpoint.device().description());
}

Counters World::counters() const {
  return {state_->launches,
          std::ssize(state_->kernels),
          state_->endpoint.bytes_received(),
          state_->endpoint.device().blocks_allocated(),
          state_->endpoint.device().arena().bytes(),
          state_->replays};
}

void World::synchronize() const {
  const std::lock_guard guard(state_->mutex);
  state_->synchronize();
  state_->endpoint.or_fail([&] { state_->endpoint.group().throw_if_failed(/*listen=*/true); });
}

void World::barrier() const {
  const std::lock_guard guard(state_->mutex);
  state_->endpoint.enter(Ledger::kBarrier);
  const std::string earlier = state_->unshared_fault;
  bool is_known = false;
  try {
    state_->agree([&] {
      state_->synchronize();
      is_known = !earlier.empty();
      if (is_known) throw Error(earlier);
    });
  } catch (const Error&) {
    // A bad id is no news if every rank has met one.
    if (std::ranges::count(state_->endpoint.all_gather(is_known ? "known" : ""), "") > 0) throw;
  }
  if (Peers* const peers = state_->endpoint.peers())
    state_->endpoint.or_fail([&] { peers->share_arena(); });
}

std::shared_ptr<std::byte> World::allocate(int64_t bytes) const {
  MF_USER_CHECK(bytes >= 0, "allocate: the size is {} bytes", bytes);
  const std::lock_guard guard(state_->mutex);
  using Owners = std::pair<World, std::shared_ptr<std::byte>>;
  const auto owners = std::make_shared<Owners>(*this, state_->endpoint.device().allocate(bytes));
  return {owners, owners->second.get()};
}

std::vector<std::string> World::all_gather(const std::string& bytes) const {
  const std::lock_guard guard(state_->mutex);
  state_->endpoint.enter(Ledger::kAllGather);
  return state_->endpoint.all_gather(bytes);
}
void World::agree(const std::function<void()>& action) const {
  const std::lock_guard guard(state_->mutex);
  state_->endpoint.enter(Ledger::kAgree);
  state_->agree(action);
}

void World::abort(const std::exception& reason) const {
  // Another thread may hold the world while it waits.
  state_->endpoint.group().call_off(reason);
  const std::lock_guard guard(state_->mutex);
  state_->endpoint.fail(reason);
}

void launch(const WorldOptions& options, const std::function<void(const World&)>& body) {
  check_options(options);
  if (launcher_rank()) return run_rank(World::join(options), body);
  launch_threads(options, body);
}

bool is_first_to_report(const std::exception& error) {
  const auto* const late = dynamic_cast<const DeadlineError*>(&error);
  int first = 0;
  while (late != nullptr && std::ranges::count(late->missing_ranks, first) > 0) ++first;
  return launcher_rank().value_or(first) == first;
}

std::optional<int> launcher_rank() { return environment::launcher_rank(); }

}  // namespace meshfuse
