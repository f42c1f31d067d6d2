#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace meshfuse {

/// An error as bytes that keep whether it was the user's.
std::string encode_error(const std::exception& error, std::string_view prefix = "");
[[noreturn]] void throw_encoded(const std::string& error);

/// The ranks of a world as the host sees them: start-up, small messages, deadlines and failure.
class Group {
 public:
  Group(int rank, int size, double timeout_seconds)
      : rank_(rank), size_(size), timeout_seconds_(timeout_seconds) {}
  virtual ~Group() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  double timeout_seconds() const { return timeout_seconds_; }

  virtual std::vector<std::string> all_gather(const std::string& bytes) = 0;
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

  /// Whether every rank calls this within a moment. It is their last call.
  virtual bool all_are_leaving() { return false; }

  /// Polls `done`. Throws if any rank has failed, and fails the group at the deadline.
  void wait_until(const std::function<bool()>& done, std::string_view what);
  /// Tells every rank, unless the group has failed already.
  void fail(const std::exception& reason);
  /// With `listen`, it looks for news first.
  bool has_failed(bool listen = false);
  /// Throws the first failure that this rank knows of.
  void throw_if_failed(bool listen);
  /// A rank may be dead or stuck, so nothing may wait for all ranks again.
  virtual void on_timeout() {}

 protected:
  virtual void announce(const std::string& error) = 0;
  virtual std::optional<std::string> announced() = 0;

 private:
  int rank_;
  int size_;
  double timeout_seconds_;
  std::optional<std::string> failure_;
};

/// A group for each of `size` threads.
std::vector<std::unique_ptr<Group>> make_thread_groups(int size, double timeout_seconds);

}  // namespace meshfuse
