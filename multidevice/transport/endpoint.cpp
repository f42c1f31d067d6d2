#include "transport/endpoint.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <functional>
#include <map>
#include <set>

#include "base/check.h"
#include "base/environment.h"
#include "base/integer.h"
#include "device/cuda/cuda_device.h"
#include "device/host/host_device.h"
#include "transport/mpi_group.h"

namespace meshfuse {
namespace {

constexpr std::string_view kWithoutUcx = "cannot use transport ucx: meshfuse was built without UCX";
// In a larger group only neighbours compare their calls.
constexpr size_t kMostRanksTold = 16;

std::string host_name() {
  char name[HOST_NAME_MAX + 1] = {};
  if (gethostname(name, HOST_NAME_MAX) != 0) throw Error("cannot read the host's name");
  return name;
}

// Why the NCCL that meshfuse was built for cannot be loaded, if it cannot.
std::string lack_of_nccl() {
  try {
    if constexpr (MESHFUSE_HAS_NCCL != 0) nccl_version();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

int count_distinct(const std::vector<std::string>& list) {
  return static_cast<int>(std::set(list.begin(), list.end()).size());
}

}  // namespace

Endpoint::Endpoint(std::unique_ptr<Group> group, const WorldOptions& options)
    : group_(std::move(group)) {
  or_fail([&] {
    const std::vector<std::string> asked = all_gather(formatted(
        "device {} and transport {}{}{}", options.device, options.transport,
        options.overlap_bytes != 0 ? formatted(" with overlap_bytes {}", options.overlap_bytes)
                                   : "",
        options.scratch_limit ? formatted(" with a scratch limit of {}", *options.scratch_limit)
                              : ""));
    for (size_t rank = 0; rank < asked.size(); ++rank) {
      MF_USER_CHECK(asked[rank] == asked[0], "rank 0 asks for {}, but rank {} for {}", asked[0],
                    rank, asked[rank]);
    }
    choose_device(options);
    is_peer_ = options.transport == "auto" || options.transport == "peer";
    const bool may_take_nccl = !device_->is_host() && group_->size() > 1 &&
                               (options.transport == "nccl" || (is_peer_ && !ranks_are_threads()));
    const std::string lack = std::ranges::max(all_gather(may_take_nccl ? lack_of_nccl() : ""));
    agree([&] { choose_messenger(is_peer_ ? "auto" : options.transport, lack); });
    machine_.ranks = group_->size();
    machine_.has_collectives = messenger_ == "nccl";
    machine_.scratch_limit = options.scratch_limit;
    machine_.overlap_bytes = options.overlap_bytes;
    if (is_peer_ && group_->size() > 1) find_peers(/*is_required=*/options.transport == "peer");
  });
}

void Endpoint::find_peers(bool is_required) {
  // With a rank on each host there is nobody to map.
  if (host_count_ < group_->size()) {
    peers_ = std::make_unique<Peers>(*group_, *device_, machine_, [this] { wait_for_stream(); });
    machine_.islands = peers_->islands();
    const std::string& problem = peers_->problem();
    MF_USER_CHECK(problem.empty() || !is_required, "cannot use transport peer: {}", problem);
    if (!problem.empty() && group_->rank() == 0)
      notice(formatted("{}, so {} serves those ranks", problem, messenger_));
  }
  is_peer_ = peers_ && machine_.islands->first_ranks != sequence(group_->size());
  if (is_peer_) return;
  peers_.reset();
  machine_.islands.reset();
}

void Endpoint::limit_peers(int64_t most_moved, int64_t most_reduced) {
  machine_.islands->most_moved = most_moved;
  machine_.islands->most_reduced = most_reduced;
}

Endpoint::~Endpoint() {
  try {
    device_->forget_stream([&] {
      const bool is_cut_short =
          std::uncaught_exceptions() > exceptions_at_start_ && !all_know_ && !is_over_;
      if (group_->has_failed() || (is_cut_short && group_->size() > 1))
        fail(Error("an exception has ended its world"));
    });
    if (!group_->has_failed()) synchronize();
    disconnect();
  } catch (const std::exception& error) {
    notice(error.what());
  }
}

void Endpoint::choose_device(const WorldOptions& options) {
  const std::vector<std::string> hosts = all_gather(host_name());
  const int rank = group_->rank();
  std::map<std::string, int> numbers;
  for (const std::string& host : hosts)
    machine_.hosts.push_back(
        numbers.try_emplace(host, static_cast<int>(numbers.size())).first->second);
  host_count_ = device_count_ = static_cast<int>(numbers.size());
  const VisibleGpus gpus = options.device == "host" ? VisibleGpus() : visible_gpus();
  const std::vector<std::string> problems = all_gather(gpus.problem);
  const bool none = !contains(problems, "");
  const bool on_host = options.device == "host" || (options.device == "auto" && none);
  if (on_host && options.device == "auto" && rank == 0)
    notice(gpus.problem + ", so this runs on the host executor");
  agree([&] {
    MF_USER_CHECK(on_host || options.device == "auto" || options.device == "cuda",
                  "unknown device '{}'; the devices are auto, cuda and host", options.device);
    MF_USER_CHECK(on_host || gpus.count > 0, "cannot use device cuda: {}", gpus.problem);
    const auto local_rank =
        static_cast<int>(std::count(hosts.begin(), hosts.begin() + rank, hosts[rank]));
    const int gpu = on_host ? 0 : options.gpu.value_or(local_rank % gpus.count);
    MF_USER_CHECK(on_host || (gpu >= 0 && gpu < gpus.count), "cannot use GPU {}: {} are visible",
                  gpu, gpus.count);
    device_ = on_host ? make_host_device(
                            options.checked,
                            [group = group_.get()] { return group->has_failed(/*listen=*/true); })
                      : make_cuda_device(gpu);
    device_->lend(options.allocator);
    if (ranks_are_threads()) group_->commons()->devices[rank] = device_;
  });
  machine_.gpu = device_->properties();
  if (on_host) return;
  device_count_ = count_distinct(all_gather(device_->identity()));
  for (const std::vector<GpuProperties>& other : group_->all_gather_of(std::vector{machine_.gpu})) {
    for (int GpuProperties::* const field :
         {&GpuProperties::multiprocessors, &GpuProperties::shared_bytes_per_block,
          &GpuProperties::shared_bytes_per_multiprocessor,
          &GpuProperties::threads_per_multiprocessor, &GpuProperties::cluster_blocks,
          &GpuProperties::fuses_attention, &GpuProperties::gigabytes_per_second})
      machine_.gpu.*field = std::min(machine_.gpu.*field, other[0].*field);
  }
}

void Endpoint::choose_messenger(const std::string& asked, std::string against_nccl) {
  const bool shares_gpus = device_count_ < group_->size();
  const bool has_mpi = dynamic_cast<MpiGroup*>(group_.get()) != nullptr;
  if (MESHFUSE_HAS_NCCL == 0) against_nccl = "meshfuse was built without NCCL";
  if (shares_gpus && host_count_ > 1) against_nccl = "ranks on several hosts share GPUs";
  if (shares_gpus && ranks_are_threads())
    against_nccl = "thread ranks share a GPU; start the ranks with mpirun";
  if (device_->is_host()) against_nccl = "it needs device cuda";

  messenger_ = asked != "auto"        ? asked
               : ranks_are_threads()  ? "copy"
               : against_nccl.empty() ? "nccl"
               : has_mpi              ? "mpi"
                                      : "ucx";
  if (messenger_ == "nccl") {
    MF_USER_CHECK(against_nccl.empty(), "cannot use transport nccl: {}", against_nccl);
    if (shares_gpus) environment::let_nccl_share_a_gpu(group_->rank());
    static std::atomic<bool> has_said;
    if (!shares_gpus || group_->rank() != 0 || has_said.exchange(true)) return;
    notice(formatted(
        "{} processes take turns on {} GPU(s), so times say nothing of a real machine. NCCL is "
        "given a host id for each, and the loopback interface",
        group_->size(), device_count_));
  } else if (messenger_ == "mpi") {
    MF_USER_CHECK(has_mpi, "cannot use transport mpi: the ranks are {}; start them with mpirun",
                  ranks_are_threads() ? "threads" : "not MPI's");
  } else if (messenger_ == "ucx") {
    // With `auto`, the plans may need no messages.
    MF_USER_CHECK(MESHFUSE_HAS_UCX != 0 || asked == "auto", kWithoutUcx);
  } else {
    MF_USER_CHECK(messenger_ == "copy",
                  "unknown transport '{}'; the transports are auto, peer, nccl, mpi, ucx and copy",
                  asked);
    MF_USER_CHECK(ranks_are_threads(),
                  "cannot use transport copy: it joins threads, and the ranks are processes");
  }
}

std::unique_ptr<Transport> Endpoint::make_transport() const {
#if MESHFUSE_HAS_NCCL
  if (messenger_ == "nccl") return make_nccl_transport(*group_, *device_);
#endif
#if MESHFUSE_HAS_UCX
  if (messenger_ == "ucx") return make_ucx_transport(*group_, *device_);
#endif
  if (messenger_ == "mpi") return make_mpi_transport(*group_, *device_);
  MF_USER_CHECK(messenger_ == "copy", kWithoutUcx);
  return make_copy_transport(*group_, *device_);
}

void Endpoint::connect(const std::vector<std::vector<int>>& groups) {
  or_fail([&] {
    if (!transport_) transport_ = make_transport();
    transport_->join(groups);
    if (machine_.has_collectives && !watchdog_)
      watchdog_.emplace(group_->timeout_seconds(), [this] { transport_->abort(); });
  });
}

void Endpoint::disconnect() {
  watchdog_.reset();
  is_over_ = true;
  if (transport_ && !group_->has_failed())
    see_off(std::move(transport_), group_->timeout_seconds());
  transport_.reset();
}

void Endpoint::share_gpu_with_other_worlds() {
  if (machine_.islands && !device_->is_host())
    machine_.islands->ranks_on_gpu = machine_.gpu.multiprocessors;
}

void Endpoint::enter(int tag) {
  MF_USER_CHECK(!is_over_ || group_->size() == 1,
                "the world's other ranks have ended, with its launch");
  all_know_ = false;
  group_->ledger().enter(tag);
}

// NCCL's messages have no tags, so the ranks tell each other of their calls on the side.
void Endpoint::follow(const Exchange& exchange) {
  for (const Message& message : exchange.sends) group_->tell_calls(message.peer);
  for (const Message& message : exchange.receives) group_->expect_calls(message.peer);
  for (const Collective& collective : exchange.collectives) {
    const std::vector<int>& ranks = collective.ranks;
    const size_t own = position_of(ranks, group_->rank());
    for (size_t step = 1; step < (ranks.size() <= kMostRanksTold ? ranks.size() : 2); ++step) {
      group_->tell_calls(ranks[(own + step) % ranks.size()]);
      group_->expect_calls(ranks[(own + ranks.size() - step) % ranks.size()]);
    }
  }
  group_->throw_if_failed(/*listen=*/true);
  // A launch into a full queue would wait within NCCL, where it cannot be aborted.
  constexpr size_t kMostUnderWay = 64;
  if (!device_->is_capturing())
    wait_for_device([&] { return watchdog_->count_unfinished() < kMostUnderWay; });
}

void Endpoint::check_watchdog() {
  if (watchdog_ && watchdog_->has_acted()) group_->give_up(watchdog_->oldest().value());
}

void Endpoint::exchange(Exchange exchange, const std::string& what) {
  const auto is_own = [&](const Message& message) { return message.peer == group_->rank(); };
  or_fail([&] {
    auto place = exchange.receives.begin();
    for (const Message& kept : exchange.sends) {
      if (!is_own(kept)) continue;
      place = std::find_if(place, exchange.receives.end(), is_own);
      device_->copy((place++)->data.get(), kept.data.get(), kept.bytes);
    }
    std::erase_if(exchange.sends, is_own);
    std::erase_if(exchange.receives, is_own);
    if (exchange.sends.empty() && exchange.receives.empty() && exchange.collectives.empty()) return;
    for (const Message& message : exchange.receives) bytes_received_ += message.bytes;
    for (const Collective& collective : exchange.collectives)
      bytes_received_ += collective.bytes_received;
    exchange.tag = group_->ledger().latest();
    if (machine_.has_collectives) follow(exchange);
    try {
      transport_->start(std::move(exchange));
      group_->wait_until([&] { return transport_->poll(); }, what);
    } catch (const Error& error) {
      explain_loss(error, what);
    }
    if (watchdog_ && !device_->is_capturing()) watchdog_->follow(device_->record(), what);
  });
}

void Endpoint::wait_for_device(const std::function<bool()>& done) {
  std::string what;
  const auto poll = [&] {
    // Work that the watchdog has ended looks done.
    const bool is_done = done();
    check_watchdog();
    if (transport_) transport_->check();
    if (is_done) return true;
    const std::optional<std::string> exchange = watchdog_ ? watchdog_->oldest() : std::nullopt;
    what = exchange.value_or("the device's work up to " + group_->ledger().latest_name());
    return false;
  };
  try {
    group_->wait_until(poll, what);
  } catch (const Error& error) {
    explain_loss(error, what);
  }
}

void Endpoint::wait_for_stream() {
  const std::shared_ptr<Event> end = device_->record();
  wait_for_device([&] { return end->reached() && group_->has_compared_calls(); });
}

// A library reports a lost connection without the cause, or the rank. That rank's own reason says
// more, and failing that the roll call does.
void Endpoint::explain_loss(const Error& error, const std::string& what) {
  check_watchdog();
  group_->throw_if_failed(/*listen=*/true);
  if (dynamic_cast<const UsageError*>(&error) != nullptr || group_->size() == 1) throw;
  group_->give_up(formatted("{} ({})", what, error.what()), /*is_late=*/false);
}

void Endpoint::synchronize() {
  MF_USER_CHECK(!device_->is_capturing(),
                "this waits for the stream, which is being captured. Run each plan once before, "
                "with tensors of the same strides and alignment");
  or_fail([&] {
    wait_for_stream();
    if (peers_) peers_->check();
  });
}

std::vector<std::string> Endpoint::all_gather(const std::string& bytes) {
  return or_fail([&] { return group_->all_gather(bytes); });
}

void Endpoint::agree(const std::function<void()>& action) {
  std::string own;
  try {
    action();
  } catch (const std::exception& error) {
    own = encode_error(error);
  }
  std::vector<std::string> errors = all_gather(own);
  const bool unanimous = count_distinct(errors) == 1;
  for (size_t rank = 0; rank < errors.size(); ++rank) {
    if (errors[rank].empty()) continue;
    all_know_ = true;
    throw_encoded(unanimous ? errors[rank] : errors[rank].insert(1, formatted("rank {}: ", rank)));
  }
}

void Endpoint::fail(const std::exception& reason) {
  group_->fail(reason);
  if (peers_) peers_->abort();
  if (transport_) transport_->abort();
}

}  // namespace meshfuse
