#include <algorithm>
#include <utility>

#include "base/check.h"
#include "ir/ops/op.h"
#include "runtime/world_state.h"

namespace meshfuse {

const std::shared_ptr<std::byte>& WorldState::Scratch::at_least(int64_t wanted, Device& device) {
  if (wanted > bytes) {
    memory.reset();
    bytes = 0;
    memory = is_for_peers ? device.allocate_in_arena(wanted) : device.allocate(wanted);
    bytes = wanted;
  }
  return memory;
}

int64_t WorldState::site_number(const std::string& lookup, int64_t extent) {
  return add_once(sites, {lookup, extent}) + 1;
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

int World::rank() const { return state_->endpoint.group().rank(); }
int World::size() const { return state_->endpoint.group().size(); }
std::string World::device() const { return state_->endpoint.device().is_host() ? "host" : "cuda"; }
std::optional<int> World::gpu() const { return state_->endpoint.device().gpu(); }
int World::host_count() const { return state_->endpoint.host_count(); }
std::string World::transport() const { return state_->endpoint.transport_name(); }
void World::set_stream(void* stream) const {
  const std::lock_guard guard(state_->mutex);
  state_->endpoint.device().set_stream(stream);
}

int World::device_count() const { return state_->endpoint.device_count(); }
void* World::stream() const { return state_->endpoint.device().stream(); }

std::string World::description() const {
  return formatted("{} {} rank{} on {} x {}", size(),
                   state_->endpoint.ranks_are_threads() ? "thread" : "process",
                   size() == 1 ? "" : "s", device_count(), state_->endpoint.device().description());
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

std::unique_lock<std::recursive_mutex> World::take_turn() const {
  return std::unique_lock(state_->mutex);
}

bool World::has_met_bad_id() const {
  const std::lock_guard guard(state_->mutex);
  return state_->fault && std::atomic_ref(state_->fault_slot()->site).load() != 0;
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
    if (contains(state_->endpoint.all_gather(is_known ? "known" : ""), "")) throw;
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

}  // namespace meshfuse
