#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>

namespace meshfuse {

/// A rank's collective calls so far, for comparing with another's. A call is known by its tag.
class Ledger {
 public:
  /// The tags of the calls that run no plan. Plans get theirs in the order in which they are made.
  enum : int { kStart, kBarrier, kAgree, kAllGather, kPrepare, kDuplicate };

  /// Where a rank stands.
  struct Note {
    int64_t count = 0;
    uint64_t digest = 0;
    /// Of the latest calls, by their numbers modulo the size.
    std::array<int, 8> tags{};
  };

  int add_plan();
  void describe_plan(int tag, std::string description) { names_[tag] = std::move(description); }
  void enter(int tag);
  const Note& note() const { return note_; }
  int latest() const { return note_.tags[note_.count % note_.tags.size()]; }
  const std::string& latest_name() const { return name_of(latest()); }

  /// None if the calls were the same as far as both ranks have come, or too long ago to tell.
  std::optional<std::string> difference(int own_rank, int rank, const Note& theirs) const;
  /// For a transport that has met another's tag, of which it carries the remainder by `modulus`.
  std::string clash(int own_rank, int own_tag, int rank, int tag, int modulus) const;
  /// The latest that has this remainder.
  const std::string& name_of(int tag, int modulus = INT32_MAX) const;

 private:
  struct Entry {
    int tag;
    uint64_t digest;
  };

  std::deque<std::string> names_ = {"the start",
                                    "a barrier",
                                    "a call of agree",
                                    "a call of all_gather",
                                    "the making of a plan",
                                    "a call of duplicate"};
  Note note_;
  std::array<Entry, 4096> latest_{};
};

}  // namespace meshfuse
