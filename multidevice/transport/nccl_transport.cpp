#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "base/check.h"
#include "base/integer.h"
#include "transport/transport.h"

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
      return ncclAllGather(send, receive, call.count, type, communicator, stream);
    case CollectiveKind::Broadcast:
      return ncclBroadcast(send, receive, call.count, type, call.root, communicator, stream);
    case CollectiveKind::AllReduce:
      return ncclAllReduce(send, receive, call.count, type, op, communicator, stream);
    case CollectiveKind::ReduceScatter:
      return ncclReduceScatter(send, receive, call.count, type, op, communicator, stream);
    case CollectiveKind::Reduce: break;
  }
  return ncclReduce(send, receive, call.count, type, op, call.root, communicator, stream);
}

// One NCCL group for each exchange. The world and each group of ranks that has collectives get a
// non-blocking communicator, which is kept.
class NcclTransport : public Transport {
 public:
  NcclTransport(Group& group, Device& device) : group_(group), device_(device) {}
  NcclTransport(const NcclTransport&) = delete;
  NcclTransport& operator=(const NcclTransport&) = delete;

  ~NcclTransport() override { abort_communicators(); }

  void leave() override {
    const std::unique_lock lock = enter();
    for (const auto& entry : communicators_)
      check_call(ncclCommFinalize(entry.second), "ncclCommFinalize");
  }

  bool has_left() override {
    if (!is_idle()) return false;
    while (!communicators_.empty())
      check_call(ncclCommDestroy(communicators_.extract(communicators_.begin()).mapped()),
                 "ncclCommDestroy");
    return true;
  }

  void join(const std::vector<std::vector<int>>& groups) override {
    const std::unique_lock lock = enter();
    // NCCL takes the device whose context is current.
    device_.stream();
    std::vector<std::vector<int>> wanted = {world_};
    wanted.insert(wanted.end(), groups.begin(), groups.end());
    std::set<std::vector<int>> seen;
    std::vector<ncclUniqueId> ids(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (communicators_.contains(wanted[i]) || !seen.insert(wanted[i]).second) wanted[i].clear();
      if (!wanted[i].empty() && wanted[i][0] == group_.rank())
        check_call(ncclGetUniqueId(&ids[i]), "ncclGetUniqueId");
    }
    const std::vector<std::string> all =
        group_.all_gather({reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof ids[0]});
    for (size_t i = 0; i < wanted.size(); ++i) {
      const std::vector<int>& ranks = wanted[i];
      if (ranks.empty()) continue;
      std::memcpy(&ids[i], &all[ranks[0]][i * sizeof ids[i]], sizeof ids[i]);
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      const auto position = std::find(ranks.begin(), ranks.end(), group_.rank()) - ranks.begin();
      check_call(ncclCommInitRankConfig(&communicators_[ranks], static_cast<int>(ranks.size()),
                                        ids[i], static_cast<int>(position), &config),
                 "ncclCommInitRankConfig");
      group_.wait_until([&] { return is_idle(); }, "NCCL to connect");
    }
  }

  void start(Exchange&& exchange) override {
    const std::unique_lock lock = enter();
    auto* const stream = static_cast<cudaStream_t>(device_.stream());
    ncclComm_t world = communicators_.at(world_);
    check_call(ncclGroupStart(), "ncclGroupStart");
    // The group must be closed whatever happens, and then reports the first error.
    bool accepted = true;
    const auto note = [&](ncclResult_t result) {
      accepted = accepted && (result == ncclSuccess || result == ncclInProgress);
    };
    for (const Message& message : exchange.sends)
      note(ncclSend(message.data.get(), message.bytes, ncclUint8, message.peer, world, stream));
    for (const Message& message : exchange.receives)
      note(ncclRecv(message.data.get(), message.bytes, ncclUint8, message.peer, world, stream));
    for (const Collective& collective : exchange.collectives)
      note(enqueue(collective, communicators_.at(collective.ranks), stream));
    check_call(ncclGroupEnd(), "ncclGroupEnd");
    if (!accepted) check_call(ncclInvalidUsage, "a call within an NCCL group");
  }

  // While a group is in progress its kernel may not be in the stream yet.
  bool poll() override { return is_idle(); }
  void check() override { is_idle(); }
  void abort() override { abort_communicators(); }

 private:
  static void check_call(ncclResult_t result, const char* call) {
    if (result == ncclSuccess || result == ncclInProgress) return;
    throw Error(fmt::format("{} failed: {}. {}", call, ncclGetErrorString(result),
                            ncclGetLastError(nullptr)));
  }

  // No thread may be within NCCL while another aborts it.
  std::unique_lock<std::recursive_mutex> enter() {
    std::unique_lock lock(mutex_);
    if (is_aborted_) throw Error("NCCL has been aborted");
    return lock;
  }

  bool is_idle() {
    const std::unique_lock lock = enter();
    bool idle = true;
    for (const auto& entry : communicators_) {
      ncclResult_t state = ncclSuccess;
      check_call(ncclCommGetAsyncError(entry.second, &state), "ncclCommGetAsyncError");
      check_call(state, "NCCL");
      idle = idle && state == ncclSuccess;
    }
    return idle;
  }

  // An abort waits for the whole device, and so for the other communicators' kernels. It also waits
  // for as long as a caller's graph has the communicator. So each gets a thread, which is not
  // joined.
  void abort_communicators() {
    constexpr double kSeconds = 5;
    const std::lock_guard guard(mutex_);
    is_aborted_ = true;
    const auto running = std::make_shared<std::atomic<int>>();
    for (const auto& entry : std::exchange(communicators_, {})) {
      if (entry.second == nullptr) continue;
      ++*running;
      std::thread([running, communicator = entry.second] {
        if (const ncclResult_t result = ncclCommAbort(communicator); result != ncclSuccess)
          notice(fmt::format("ncclCommAbort failed: {}", ncclGetErrorString(result)));
        --*running;
      }).detach();
    }
    happens_within(kSeconds, [&] { return *running == 0; });
  }

  Group& group_;
  Device& device_;
  std::vector<int> world_ = sequence(group_.size());
  std::map<std::vector<int>, ncclComm_t> communicators_;
  std::recursive_mutex mutex_;
  bool is_aborted_ = false;
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(Group& group, Device& device) {
  return std::make_unique<NcclTransport>(group, device);
}

}  // namespace meshfuse
