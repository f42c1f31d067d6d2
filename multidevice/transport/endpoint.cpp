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

namespace meshfuse {
namespace {

std::string host_name() {
  char name[HOST_NAME_MAX + 1] = {};
  if (gethostname(name, HOST_NAME_MAX) != 0) throw Error("cannot read the host's name");
  return name;
}

int count_distinct(const std::vector<std::string>& list) {
  return static_cast<int>(std::set(list.begin(), list.end()).size());
}

}  // namespace

Endpoint::Endpoint(std::unique_ptr<Group> group, const WorldOptions& options,
                   std::shared_ptr<Commons> commons)
    : group_(std::move(group)), commons_(std::move(commons)) {
  or_fail([&] {
    const std::vector<std::string> asked = all_gather(fmt::format(
        "device {} and transport {}{}{}", options.device, options.transport,
        options.overlap_bytes != 0 ? fmt::format(" with overlap_bytes {}", options.overlap_bytes)
                                   : "",
        options.scratch_limit ? fmt::format(" with a scratch limit of {}", *options.scratch_limit)
                              : ""));
    for (size_t rank = 0; rank < asked.size(); ++rank) {
      MF_USER_CHECK(asked[rank] == asked[0], "rank 0 asks for {}, but rank {} for {}", asked[0],
                    rank, asked[rank]);
    }
    choose_device(options);
    is_peer_ = options.transport == "auto" || options.transport == "peer";
    agree([&] { choose_messenger(is_peer_ ? "auto" : options.transport); });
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
    peers_ = std::make_unique<Peers>(*group_, *device_, machine_, commons_.get(),
                                     [this] { wait_for_stream(); });
    machine_.islands = peers_->islands();
    const std::string& problem = peers_->problem();
    MF_USER_CHECK(problem.empty() || !is_required, "cannot use transport peer: {}", problem);
    if (!problem.empty() && group_->rank() == 0)
      notice(fmt::format("{}, so {} serves those ranks", problem, messenger_));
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
    if (peers_ && group_->has_failed()) peers_->abort();
    device_->forget_stream();
    if (!group_->has_failed()) synchronize();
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
  const bool none =
      std::none_of(problems.begin(), problems.end(), std::mem_fn(&std::string::empty));
  const bool on_host = options.device == "host" || (options.device == "auto" && none);
  if (on_host && options.device == "auto" && rank == 0)
    notice(gpus.problem + ", so this runs on the host executor");
  agree([&] {
    MF_USER_CHECK(on_host || options.device == "auto" || options.device == "cuda",
                  "unknown device '{}'; the devices are auto, cuda and host", options.device);
    MF_USER_CHECK(on_host || gpus.count > 0, "cannot use device cuda: {}", gpus.problem);
    const auto local_rank =
        static_cast<int>(std::count(hosts.begin(), hosts.begin() + rank, hosts[rank]));
    device_ = on_host ? make_host_device(
                            options.checked,
                            [group = group_.get()] { return group->has_failed(/*listen=*/true); })
                      : make_cuda_device(local_rank % gpus.count);
    if (commons_) commons_->devices[rank] = device_;
  });
  machine_.gpu = device_->properties();
  if (on_host) return;
  device_count_ = count_distinct(all_gather(device_->identity()));
  for (const std::vector<GpuProperties>& other : group_->all_gather_of(std::vector{machine_.gpu})) {
    for (int GpuProperties::*const field :
         {&GpuProperties::multiprocessors, &GpuProperties::shared_bytes_per_block,
          &GpuProperties::shared_bytes_per_multiprocessor,
          &GpuProperties::threads_per_multiprocessor, &GpuProperties::cluster_blocks,
          &GpuProperties::fuses_attention})
      machine_.gpu.*field = std::min(machine_.gpu.*field, other[0].*field);
  }
}

void Endpoint::choose_messenger(const std::string& asked) {
  const bool shares_gpus = device_count_ < group_->size();
  std::string against_nccl;
  if (MESHFUSE_HAS_NCCL == 0) against_nccl = "meshfuse was built without NCCL";
  if (shares_gpus && host_count_ > 1) against_nccl = "ranks on several hosts share GPUs";
  if (shares_gpus && ranks_are_threads())
    against_nccl = "thread ranks share a GPU; start the ranks with mpirun";
  if (device_->is_host()) against_nccl = "it needs device cuda";

  messenger_ = asked != "auto"        ? asked
               : ranks_are_threads()  ? "copy"
               : against_nccl.empty() ? "nccl"
                                      : "mpi";
  if (messenger_ == "nccl") {
    MF_USER_CHECK(against_nccl.empty(), "cannot use transport nccl: {}", against_nccl);
    if (shares_gpus) environment::let_nccl_share_a_gpu(group_->rank());
    if (!shares_gpus || group_->rank() != 0) return;
    notice(fmt::format(
        "{} processes take turns on {} GPU(s), so times say nothing of a real machine. NCCL is "
        "given a host id for each, and the loopback interface",
        group_->size(), device_count_));
  } else if (messenger_ == "mpi") {
    MF_USER_CHECK(!ranks_are_threads(),
                  "cannot use transport mpi: the ranks are threads; start them with mpirun");
  } else if (messenger_ == "ucx") {
    MF_USER_CHECK(MESHFUSE_HAS_UCX != 0,
                  "cannot use transport ucx: meshfuse was built without UCX");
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
  return make_copy_transport(group_->rank(), *device_, commons_->mailboxes);
}

void Endpoint::connect(const std::vector<std::vector<int>>& groups) {
  or_fail([&] {
    if (!transport_) transport_ = make_transport();
    transport_->join(groups);
  });
}

void Endpoint::exchange(Exchange exchange, std::string_view what) {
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
    try {
      transport_->start(std::move(exchange));
      group_->wait_until([&] { return transport_->poll(); }, what);
    } catch (const Error&) {
      // A peer that has failed closes its connections, and its reason says more than that.
      group_->throw_if_failed(/*listen=*/true);
      throw;
    }
  });
}

void Endpoint::wait_for_stream() {
  const std::shared_ptr<Event> end = device_->record();
  group_->wait_until(
      [&] {
        if (transport_) transport_->check();
        return end->reached();
      },
      "the device's work, which may be waiting for other ranks");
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
    throw_encoded(unanimous ? errors[rank]
                            : errors[rank].insert(1, fmt::format("rank {}: ", rank)));
  }
}

void Endpoint::fail(const std::exception& reason) {
  group_->fail(reason);
  if (peers_) peers_->abort();
  if (transport_) transport_->abort();
}

}  // namespace meshfuse
