// The ways in which ranks come to be a world.
#include <algorithm>
#include <thread>

#include "base/check.h"
#include "base/environment.h"
#include "ir/limits.h"
#include "meshfuse/mpi.h"
#include "meshfuse/nccl.h"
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

World world_of(std::unique_ptr<Group> group, const WorldOptions& options) {
  MF_USER_CHECK(options.ranks == 0 || options.ranks == group->size(),
                "{} ranks are asked for, but {} processes have joined", options.ranks,
                group->size());
  return World(std::make_shared<WorldState>(std::move(group), options));
}

World sibling_of(WorldState& state, const WorldOptions& options) {
  const std::lock_guard guard(state.mutex);
  Endpoint& endpoint = state.endpoint;
  endpoint.enter(Ledger::kDuplicate);
  endpoint.all_gather("");
  return World(std::make_shared<WorldState>(
      endpoint.or_fail([&] { return endpoint.group().duplicate(); }), options));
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
  if (size > 1) environment::give_each_stream_a_queue();
  std::vector<std::exception_ptr> errors(size);
  // They end one by one, after the threads: the CUDA driver can crash if it destroys a memory pool
  // while other threads release theirs.
  std::vector<std::shared_ptr<WorldState>> states(size);
  {
    std::vector<std::jthread> threads;
    const auto rank_main = [&](int rank) {
      try {
        states[rank] = std::make_shared<WorldState>(std::move(groups[rank]), options);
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

World World::alone(const WorldOptions& options) {
  check_options(options);
  MF_USER_CHECK(options.ranks <= 1, "a process by itself is one rank; use launch for {} threads",
                options.ranks);
  return World(std::make_shared<WorldState>(
      std::move(make_thread_groups(1, options.timeout_seconds)[0]), options));
}

World World::join(const WorldOptions& options) {
  check_options(options);
  if (!launcher_rank()) {
    if (options.ranks == 0) check_launcher_size(1);
    return alone(options);
  }
  start_mpi(options.timeout_seconds);
  std::unique_ptr<Group> group = MpiGroup::join(MPI_COMM_WORLD, options.timeout_seconds);
  check_launcher_size(group->size());
  return world_of(std::move(group), options);
}

World World::join(const Rendezvous& rendezvous, const WorldOptions& options) {
  check_options(options);
  MF_USER_CHECK(
      rendezvous.rank >= 0 && rendezvous.rank < rendezvous.size && rendezvous.size <= kMaxRanks,
      "the rendezvous has rank {} of {}", rendezvous.rank, rendezvous.size);
  MF_USER_CHECK(rendezvous.put && rendezvous.find, "the rendezvous needs both put and find");
  return world_of(make_store_group(rendezvous, options.timeout_seconds), options);
}

World join_mpi(MPI_Comm communicator, const WorldOptions& options) {
  check_options(options);
  MF_USER_CHECK(mpi_is_started(), "join_mpi: MPI has not been started");
  MF_USER_CHECK(communicator != MPI_COMM_NULL, "join_mpi: the communicator is MPI_COMM_NULL");
  int has_two_groups = 0;
  MF_MPI(MPI_Comm_test_inter, communicator, &has_two_groups);
  MF_USER_CHECK(has_two_groups == 0, "join_mpi: it is an intercommunicator; merge it first");
  return world_of(MpiGroup::join(communicator, options.timeout_seconds), options);
}

World join_nccl(ncclComm* communicator, const WorldOptions& options) {
  check_options(options);
  MF_USER_CHECK(communicator != nullptr, "join_nccl: the communicator is null");
#if MESHFUSE_HAS_NCCL
  WorldOptions on_its_gpu = options;
  on_its_gpu.gpu = gpu_of(communicator);
  MF_USER_CHECK(options.gpu.value_or(*on_its_gpu.gpu) == on_its_gpu.gpu,
                "join_nccl: GPU {} is asked for, but the communicator has GPU {}", *options.gpu,
                *on_its_gpu.gpu);
  return world_of(make_nccl_group(communicator, options.timeout_seconds), on_its_gpu);
#else
  throw UsageError("join_nccl: meshfuse was built without NCCL");
#endif
}

World World::duplicate() const {
  const std::lock_guard guard(state_->mutex);
  World world = state_->endpoint.or_fail([&] { return sibling_of(*state_, state_->options); });
  world.state().endpoint.share_gpu_with_other_worlds();
  return world;
}

World World::with_transport(const std::string& transport) const {
  WorldOptions options = state_->options;
  options.transport = transport;
  barrier();
  World world = sibling_of(*state_, options);
  if (transport != "auto" && transport != "peer") world.state().endpoint.connect();
  return world;
}

void launch(const WorldOptions& options, const std::function<void(const World&)>& body) {
  check_options(options);
  if (launcher_rank()) return run_rank(World::join(options), body);
  launch_threads(options, body);
}

bool is_first_to_report(const std::exception& error) {
  const auto* const late = dynamic_cast<const DeadlineError*>(&error);
  int first = 0;
  while (late != nullptr && contains(late->missing_ranks, first)) ++first;
  return launcher_rank().value_or(first) == first;
}

std::optional<int> launcher_rank() { return environment::launcher_rank(); }

}  // namespace meshfuse
