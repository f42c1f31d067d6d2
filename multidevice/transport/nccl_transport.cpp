#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "base/check.h"
#include "base/integer.h"
#include "transport/nccl_library.h"

namespace meshfuse {
namespace {

ncclDataType_t nccl_type(DType type) {
  switch (type) {
    case DType::U8: return ncclUint8;
    case DType::I8: return ncclInt8;
    case DType::I32: return ncclInt32;
    case DType::I64: return ncclInt64;
    case DType::BF16: return ncclBfloat16;
    case DType::F32: return ncclFloat32;
    default: MF_ASSERT(type == DType::F64); return ncclFloat64;
  }
}

ncclResult_t enqueue(const Collective& call, ncclComm_t communicator, cudaStream_t stream) {
  const ncclDataType_t type = nccl_type(call.type);
  const ncclRedOp_t op = call.op == "max"    ? ncclMax
                         : call.op == "min"  ? ncclMin
                         : call.op == "prod" ? ncclProd
                                             : ncclSum;
  // A rank that only sends, or only receives, works in place.
  void* const send = (call.send ? call.send : call.receive).get();
  void* const receive = call.receive ? call.receive.get() : send;
  switch (call.kind) {
    case CollectiveKind::AllGather:
      return nccl().ncclAllGather(send, receive, call.count, type, communicator, stream);
    case CollectiveKind::Broadcast:
      return nccl().ncclBroadcast(send, receive, call.count, type, call.root, communicator, stream);
    case CollectiveKind::AllReduce:
      return nccl().ncclAllReduce(send, receive, call.count, type, op, communicator, stream);
    case CollectiveKind::ReduceScatter:
      return nccl().ncclReduceScatter(send, receive, call.count, type, op, communicator, stream);
    case CollectiveKind::Reduce: break;
  }
  return nccl().ncclReduce(send, receive, call.count, type, op, call.root, communicator, stream);
}

ncclConfig_t not_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

bool is_settled(ncclComm_t communicator) {
  ncclResult_t state = ncclSuccess;
  MF_NCCL(ncclCommGetAsyncError, communicator, &state);
  check_nccl(state, "NCCL");
  return state == ncclSuccess;
}

// One NCCL group for each exchange. The world and each group of ranks that has collectives get a
// non-blocking communicator, which is kept.
class NcclTransport : public Transport {
 public:
  NcclTransport(Group& group, Device& device) : group_(group), device_(device) {}

  ~NcclTransport() override { NcclTransport::abort(); }

  ncclComm_t world() const { return communicators_.at(world_); }

  void split_from(ncclComm_t parent) {
    device_.stream();
    ncclConfig_t config = not_blocking();
    // NCCL sets it when the split has ended, which may be after the deadline.
    const auto child = std::make_shared<ncclComm_t>();
    keep_until_exit(child);
    MF_NCCL(ncclCommSplit, parent, 0, group_.rank(), child.get(), &config);
    group_.wait_until([&] { return is_settled(parent) && *child != nullptr && is_settled(*child); },
                      "NCCL to connect");
    communicators_[world_] = *child;
  }

  void leave() override {
    const std::unique_lock lock = enter();
    for (const auto& entry : communicators_) MF_NCCL(ncclCommFinalize, entry.second);
  }

  bool has_left() override {
    if (!is_idle()) return false;
    while (!communicators_.empty())
      MF_NCCL(ncclCommDestroy, communicators_.extract(communicators_.begin()).mapped());
    return true;
  }

  void join(const std::vector<std::vector<int>>& groups) override {
    const std::unique_lock lock = enter();
    // NCCL takes the device whose context is current.
    device_.stream();
    std::vector<std::vector<int>> wanted = {world_};
    wanted.append_range(groups);
    std::set<std::vector<int>> seen;
    std::vector<ncclUniqueId> ids(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (communicators_.contains(wanted[i]) || !seen.insert(wanted[i]).second) wanted[i].clear();
      if (!wanted[i].empty() && wanted[i][0] == group_.rank()) MF_NCCL(ncclGetUniqueId, &ids[i]);
    }
    const std::vector<std::vector<ncclUniqueId>> all = group_.all_gather_of(ids);
    for (size_t i = 0; i < wanted.size(); ++i) {
      const std::vector<int>& ranks = wanted[i];
      if (ranks.empty()) continue;
      ncclConfig_t config = not_blocking();
      const auto position = position_of(ranks, group_.rank());
      MF_NCCL(ncclCommInitRankConfig, &communicators_[ranks], static_cast<int>(ranks.size()),
              all[ranks[0]][i], static_cast<int>(position), &config);
      group_.wait_until([&] { return is_idle(); }, "NCCL to connect");
    }
  }

  void start(Exchange&& exchange) override {
    const std::unique_lock lock = enter();
    auto* const stream = static_cast<cudaStream_t>(device_.stream());
    check_nccl(nccl().ncclGroupStart(), "ncclGroupStart");
    // The group must be closed whatever happens, and then reports the first error.
    bool accepted = true;
    const auto note = [&](ncclResult_t result) {
      accepted = accepted && (result == ncclSuccess || result == ncclInProgress);
    };
    for (const Message& message : exchange.sends)
      note(nccl().ncclSend(message.data.get(), message.bytes, ncclUint8, message.peer, world(),
                           stream));
    for (const Message& message : exchange.receives)
      note(nccl().ncclRecv(message.data.get(), message.bytes, ncclUint8, message.peer, world(),
                           stream));
    for (const Collective& collective : exchange.collectives)
      note(enqueue(collective, communicators_.at(collective.ranks), stream));
    check_nccl(nccl().ncclGroupEnd(), "ncclGroupEnd");
    if (!accepted) check_nccl(ncclInvalidUsage, "a call within an NCCL group");
  }

  // While a group is in progress its kernel may not be in the stream yet.
  bool poll() override { return is_idle(); }
  void check() override { is_idle(); }

  // An abort waits for the whole device, and so for the other communicators' kernels. It also waits
  // for as long as a caller's graph has the communicator. So each gets a thread, which is not
  // joined.
  void abort() override {
    constexpr double kSeconds = 5;
    const std::lock_guard guard(mutex_);
    is_aborted_ = true;
    const auto running = std::make_shared<std::atomic<int>>();
    for (const auto& entry : std::exchange(communicators_, {})) {
      if (entry.second == nullptr) continue;
      ++*running;
      std::thread([running, communicator = entry.second] {
        if (const ncclResult_t result = nccl().ncclCommAbort(communicator); result != ncclSuccess)
          notice(formatted("ncclCommAbort failed: {}", nccl().ncclGetErrorString(result)));
        --*running;
      }).detach();
    }
    happens_within(kSeconds, [&] { return *running == 0; });
  }

 private:
  // No thread may be within NCCL while another aborts it.
  std::unique_lock<std::recursive_mutex> enter() {
    std::unique_lock lock(mutex_);
    if (is_aborted_) throw Error("NCCL has been aborted");
    return lock;
  }

  bool is_idle() {
    const std::unique_lock lock = enter();
    bool idle = true;
    for (const auto& entry : communicators_) idle = is_settled(entry.second) && idle;
    return idle;
  }

  Group& group_;
  Device& device_;
  std::vector<int> world_ = sequence(group_.size());
  std::map<std::vector<int>, ncclComm_t> communicators_;
  std::recursive_mutex mutex_;
  bool is_aborted_ = false;
};

}  // namespace

std::string nccl_version() {
  int version = 0;
  MF_NCCL(ncclGetVersion, &version);
  return formatted("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::unique_ptr<Transport> make_nccl_transport(Group& group, Device& device, ncclComm* parent) {
  auto transport = std::make_unique<NcclTransport>(group, device);
  if (parent != nullptr) transport->split_from(parent);
  return transport;
}

ncclComm_t communicator_of(const Transport& transport) {
  return dynamic_cast<const NcclTransport&>(transport).world();
}

}  // namespace meshfuse
