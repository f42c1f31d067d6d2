#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "base/host.h"
#include "meshfuse/world.h"
#include "transport/ledger.h"

struct ncclComm;

namespace meshfuse {

struct Commons;

/// An error as bytes that keep whether it was the user's.
std::string encode_error(const std::exception& error, std::string_view prefix = "");
[[noreturn]] void throw_encoded(const std::string& error);

/// Polls `done` for so long at most.
inline bool happens_within(double seconds, const std::function<bool()>& done) {
  for (const Stopwatch watch; !done(); let_others_run(watch.seconds())) {
    if (watch.seconds() > seconds) return false;
  }
  return true;
}

/// The ranks of a world as the host sees them: start-up, small messages, deadlines and failure.
class Group {
 public:
  Group(int rank, int size, double timeout_seconds)
      : rank_(rank), size_(size), timeout_seconds_(timeout_seconds) {}
  virtual ~Group() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  double timeout_seconds() const { return timeout_seconds_; }
  Ledger& ledger() { return ledger_; }
  /// Null unless the ranks are threads.
  virtual Commons* commons() const { return nullptr; }

  /// Fails the group unless all ranks have made the same calls.
  std::vector<std::string> all_gather(const std::string& bytes);

  /// The same for lists of what can be copied as bytes.
  template <class T>
  std::vector<std::vector<T>> all_gather_of(const std::vector<T>& own) {
    std::vector<std::vector<T>> lists;
    for (const std::string& bytes :
         all_gather({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(T)})) {
      bytes.copy(reinterpret_cast<char*>(lists.emplace_back(bytes.size() / sizeof(T)).data()),
                 bytes.size());
    }
    return lists;
  }

  /// Of the same ranks. Collective.
  virtual std::unique_ptr<Group> duplicate() = 0;
  /// Whether every rank calls this within a moment. It is their last call.
  virtual bool all_are_leaving() { return false; }

  /// For a transport whose messages carry no tag: has `rank` compare its calls with this one's, or
  /// expects to be told of its calls so far.
  void tell_calls(int rank);
  void expect_calls(int rank);
  bool has_compared_calls();

  /// Polls `done`, which may change `what`. Throws if any rank has failed, and gives up at the
  /// deadline.
  void wait_until(const std::function<bool()>& done, const std::string& what);
  /// Fails the group, and throws an error that names the ranks that do not answer.
  void give_up(const std::string& what, bool is_late = true);
  /// What the rank answers if it is asked outside `wait_until`. Returns what it was before.
  const std::string* set_wait(const std::string* what) { return std::exchange(wait_, what); }

  /// Tells every rank, unless the group has failed already.
  void fail(const std::exception& reason);
  /// Has the rank fail when it next looks. Any thread may call it at any time.
  void call_off(const std::exception& reason);
  /// With `listen`, it looks for news first.
  bool has_failed(bool listen = false);
  /// Throws the first failure that this rank knows of.
  void throw_if_failed(bool listen);

 protected:
  static constexpr double kSecondsToLeave = 2;

  /// With its sender.
  using Notice = std::pair<int, std::string>;

  virtual std::vector<std::string> gather(const std::string& bytes) = 0;
  /// Never waits. With no rank it goes to all the others.
  virtual void send(std::optional<int> rank, const std::string& text) = 0;
  virtual std::vector<Notice> receive() = 0;
  /// When it can send one.
  enum class Notices { WithEachCall, InLongWaits, None };
  virtual Notices notices() const { return Notices::WithEachCall; }
  /// A rank may be dead or stuck, so nothing may wait for all ranks again.
  virtual void on_timeout() {}

 private:
  void take_notices();
  void compare_calls();
  void call_the_roll();

  int rank_;
  int size_;
  double timeout_seconds_;
  std::optional<std::string> failure_;
  std::optional<std::vector<int>> missing_;
  const std::string* wait_ = nullptr;
  // What each rank that has answered the roll call is waiting for.
  std::map<int, std::string> waits_;
  bool is_late_ = false;
  Ledger ledger_;
  // By rank: the notes that are ahead of this one's calls, and the counts of calls that it has been
  // told, has told, and is to tell.
  std::map<int, std::deque<Ledger::Note>> notes_;
  std::map<int, int64_t> told_, heard_, expected_;
  std::once_flag calls_off_;
  std::atomic<bool> is_called_off_ = false;
  std::string reason_to_call_off_;
  // Since it first listened within its latest call, until it has told its neighbours of that.
  std::optional<Stopwatch> listening_;
  int64_t listening_at_ = 0;
};

/// A group for each of `size` threads.
std::vector<std::unique_ptr<Group>> make_thread_groups(int size, double timeout_seconds);

std::unique_ptr<Group> make_store_group(const Rendezvous& rendezvous, double timeout_seconds);

/// On a communicator of its own, which it splits from `parent`. Collective.
std::unique_ptr<Group> make_nccl_group(ncclComm* parent, double timeout_seconds);
int gpu_of(ncclComm* communicator);

}  // namespace meshfuse
