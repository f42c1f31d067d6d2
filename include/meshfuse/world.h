#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "meshfuse/error.h"

namespace meshfuse {

inline constexpr int64_t kMeasuredOverlap = -1;
inline constexpr const char* kTransports[] = {"peer", "nccl", "mpi", "ucx", "copy"};

/// Gives device memory, aligned to 256 bytes, for work in a CUstream (null on the host). meshfuse
/// may release it while that work is still in the stream, so it must be reused or freed in the
/// stream's order.
using Allocator = std::function<std::shared_ptr<void>(int64_t bytes, void* stream)>;

struct WorldOptions {
  /// How many ranks to start as threads: one by default. Under mpirun or srun the processes are
  /// the ranks, and this must be 0 or their number.
  int ranks = 0;
  /// "auto", "cuda" or "host". With "auto" a machine with no GPU uses the host executor, and says
  /// so.
  std::string device = "auto";
  /// "auto", "peer", "nccl", "mpi", "ucx" or "copy".
  std::string transport = "auto";
  /// The longest that any one wait may take.
  double timeout_seconds = 600;
  /// Turns on the host executor's checks.
  bool checked = false;
  /// The most bytes of scratch memory for one exchange on one rank. One that may need more goes in
  /// chunks.
  std::optional<int64_t> scratch_limit{};
  /// Messages that bring a rank more bytes go in chunks of about so many on a second stream, beside
  /// the steps before and after them. With 0 none do, and with kMeasuredOverlap each plan is timed.
  int64_t overlap_bytes = 0;
  /// CUDA's number for this rank's GPU. By default its rank on the host, modulo those visible.
  std::optional<int> gpu{};
  /// Serves tensors and workspaces in place of the arena. To `peer` its memory is borrowed.
  Allocator allocator{};
};

/// What one rank has done so far.
struct Counters {
  int64_t launches = 0;
  /// Different kernels that it has loaded.
  int64_t compiles = 0;
  /// Bytes that its transport has received from other ranks.
  int64_t wire_bytes = 0;
  /// How often its arena has asked the device for memory, and the bytes that it holds now.
  int64_t allocations = 0, arena_bytes = 0;
  /// Calls that ran as one CUDA graph.
  int64_t replays = 0;
};

/// Lets processes that no MPI launcher started find each other, by a store of values that all of
/// them reach, such as a folder or torchrun's. It must start empty, and serve no other world.
struct Rendezvous {
  int rank = 0, size = 1;
  /// Sets or replaces a value. Others must never find half of it.
  std::function<void(const std::string& key, const std::string& value)> put;
  /// Must not wait for a key that is not set.
  std::function<std::optional<std::string>(const std::string& key)> find;
};

struct WorldState;

/// One rank's view of all the ranks, with its device and stream. A cheap handle.
/// Every rank must make the calls marked collective in the same order, whichever threads make them.
class World {
 public:
  explicit World(std::shared_ptr<WorldState> state) : state_(std::move(state)) {}

  /// The processes that mpirun or srun started, or else this one alone. Collective.
  static World join(const WorldOptions& options = {});

  static World join(const Rendezvous& rendezvous, const WorldOptions& options = {});
  /// The same ranks with a stream, memory and order of calls of their own, for another thread.
  /// Collective.
  World duplicate() const;
  /// The same on another transport, and for use in turn: put a barrier between calls on the two.
  /// Throws on all ranks if they cannot use it. Collective.
  World with_transport(const std::string& transport) const;
  /// This process by itself, whatever started it.
  static World alone(const WorldOptions& options = {});

  int rank() const;
  int size() const;
  /// "cuda" or "host".
  std::string device() const;
  /// CUDA's number for this rank's GPU; none on the host.
  std::optional<int> gpu() const;
  std::string transport() const;
  /// The hardware and the kind of rank, for labelling a measurement.
  std::string description() const;
  /// How many different GPUs, or hosts, the ranks run on.
  int device_count() const;
  int host_count() const;
  /// The CUstream that this rank's work goes to; null on the host.
  void* stream() const;
  /// Sends later work to the caller's CUstream, after all earlier work. That stream must last until
  /// another is set, or until the world's last call or wait.
  void set_stream(void* stream) const;
  /// Keeps other threads out, as between `set_stream` and a call.
  std::unique_lock<std::recursive_mutex> take_turn() const;
  /// Device memory from this rank's arena, aligned to 256 bytes, as a Tensor's is. Other processes
  /// can use it from the next `barrier`, or first run of a plan, on.
  std::shared_ptr<std::byte> allocate(int64_t bytes) const;
  Counters counters() const;

  /// Waits for this rank's work. Throws if it met an id out of range, which leaves the world
  /// usable, or if it or another rank has failed.
  void synchronize() const;
  /// Whether `synchronize` has such an id to report already. Does not wait.
  bool has_met_bad_id() const;
  /// Waits for every rank's work, and throws on all if one met an id out of range. Collective.
  void barrier() const;
  /// Every rank's bytes, by rank. Collective.
  std::vector<std::string> all_gather(const std::string& bytes) const;
  /// Runs `action`. If it throws on any rank this throws on all, naming that rank, and the world
  /// stays usable. Collective, so `action` must not be.
  void agree(const std::function<void()>& action) const;
  /// Makes every rank's present and later waits throw, with this reason.
  void abort(const std::exception& reason) const;

  WorldState& state() const { return *state_; }

 private:
  std::shared_ptr<WorldState> state_;
};

/// Runs `body` on every rank: in each process under mpirun or srun, and otherwise on threads. If it
/// throws on one rank, the others stop waiting and `launch` throws that error everywhere.
void launch(const WorldOptions& options, const std::function<void(const World&)>& body);

/// For a program that prints an error once: whether this is the first process that has met it.
bool is_first_to_report(const std::exception& error);

/// This process's rank if mpirun or srun started it. Starts nothing.
std::optional<int> launcher_rank();

}  // namespace meshfuse
