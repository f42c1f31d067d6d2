#include "transport/group.h"

#include <chrono>

#include "base/check.h"
#include "base/host.h"
#include "base/integer.h"
#include "base/text.h"

namespace meshfuse {

namespace {

constexpr int kEagerPolls = 32;
constexpr double kSecondsToDoubt = 0.5;
constexpr double kSecondsToAnswer = 1;
// How notices start that are no errors.
constexpr char kCalls = 'C';
constexpr char kWaiting = 'W';
constexpr char kLate = 'L';

std::string as_text(const Ledger::Note& note) {
  return {reinterpret_cast<const char*>(&note), sizeof note};
}

Ledger::Note as_note(const std::string& text) {
  Ledger::Note note;
  text.copy(reinterpret_cast<char*>(&note), sizeof note);
  return note;
}

std::string ranks_text(const std::vector<int>& ranks) {
  constexpr int64_t kMostListed = 16;
  const int64_t more = std::ssize(ranks) - kMostListed;
  return formatted("rank{} {}{}", ranks.size() > 1 ? "s" : "",
                   join(std::vector(ranks.begin(), ranks.end() - std::max<int64_t>(more, 0))),
                   more > 0 ? formatted(" and {} more", more) : "");
}

}  // namespace

std::string encode_error(const std::exception& error, std::string_view prefix) {
  return formatted("{}{}{}", dynamic_cast<const UsageError*>(&error) != nullptr ? 'U' : 'E', prefix,
                   error.what());
}

void throw_encoded(const std::string& error) {
  if (error[0] == 'U') throw UsageError(error.substr(1));
  throw Error(error.substr(1));
}

std::vector<std::string> Group::all_gather(const std::string& bytes) {
  throw_if_failed(/*listen=*/false);
  std::vector<std::string> parts = gather(as_text(ledger_.note()) + bytes);
  for (const int rank : sequence(size_)) {
    const Ledger::Note note = as_note(parts[rank]);
    parts[rank].erase(0, sizeof note);
    if (note.count == ledger_.note().count && note.digest == ledger_.note().digest) continue;
    fail(UsageError(
        ledger_.difference(rank_, rank, note)
            .value_or(formatted(
                "the ranks are not making the same calls: rank {} has made {}, and rank {} {}",
                rank_, ledger_.note().count, rank, note.count))));
    throw_if_failed(/*listen=*/false);
  }
  return parts;
}

void Group::tell_calls(int rank) {
  if (std::exchange(told_[rank], ledger_.note().count) != ledger_.note().count &&
      notices() == Notices::WithEachCall)
    send(rank, kCalls + as_text(ledger_.note()));
}

void Group::expect_calls(int rank) {
  if (notices() == Notices::WithEachCall && heard_[rank] < ledger_.note().count)
    expected_[rank] = ledger_.note().count;
}

bool Group::has_compared_calls() {
  if (!expected_.empty()) throw_if_failed(/*listen=*/true);
  return expected_.empty();
}

void Group::compare_calls() {
  for (auto& [rank, notes] : notes_) {
    for (; !notes.empty(); notes.pop_front()) {
      if (const auto difference = ledger_.difference(rank_, rank, notes.front()))
        return fail(UsageError(*difference));
      if (notes.front().count > ledger_.note().count) break;
      heard_[rank] = notes.front().count;
      if (expected_.contains(rank) && expected_[rank] <= notes.front().count) expected_.erase(rank);
    }
  }
  std::erase_if(notes_, [](const auto& entry) { return entry.second.empty(); });
}

void Group::take_notices() {
  for (auto& [sender, text] : receive()) {
    if (text[0] == kCalls) {
      notes_[sender].push_back(as_note(text.substr(1)));
    } else if (text[0] == kWaiting || text[0] == kLate) {
      is_late_ = is_late_ || text[0] == kLate;
      waits_[sender] = text.substr(1);
    } else if (!failure_) {
      failure_ = std::move(text);
    }
  }
}

// Every rank that hears of it answers all the others, so all name the same ranks.
void Group::call_the_roll() {
  on_timeout();
  send(std::nullopt,
       (is_late_ ? kLate : kWaiting) + (waits_[rank_] = wait_ != nullptr ? *wait_ : ""));
  happens_within(kSecondsToAnswer, [&] {
    take_notices();
    return std::ssize(waits_) == size_ || notices() == Notices::None;
  });
  if (failure_) return;
  std::vector<int> missing = sequence(size_);
  std::erase_if(missing,
                [&](int rank) { return waits_.contains(rank) || notices() == Notices::None; });
  std::map<std::string, std::vector<int>> by_wait;
  for (const auto& [rank, what] : waits_) by_wait[what].push_back(rank);
  const auto describe = [](const auto& entry) {
    return entry.first.empty() ? "nothing on " + ranks_text(entry.second)
                               : formatted("{} on {}", entry.first, ranks_text(entry.second));
  };
  failure_ = formatted("Egave up {}waiting for {}{}",
                       is_late_ ? formatted("after {} s of ", timeout_seconds_) : "",
                       join(std::vector(by_wait.rbegin(), by_wait.rend()), "; ", describe),
                       missing.empty() ? "" : "; missing: " + ranks_text(missing));
  missing_ = std::move(missing);
}

void Group::give_up(const std::string& what, bool is_late) {
  const AtExit restore([this, before = set_wait(&what)] { set_wait(before); });
  is_late_ = is_late;
  if (!has_failed(/*listen=*/true)) call_the_roll();
  throw_if_failed(/*listen=*/false);
}

void Group::wait_until(const std::function<bool()>& done, const std::string& what) {
  throw_if_failed(/*listen=*/false);
  // A short wait is over before looking for news would be.
  for (int poll = 0; poll < kEagerPolls; ++poll) {
    if (done()) return;
  }
  const AtExit restore([this, before = set_wait(&what)] { set_wait(before); });
  for (const Stopwatch watch; !done(); let_others_run(watch.seconds())) {
    // A rank that finishes its part and then fails must not take that part's result from others.
    if (has_failed(/*listen=*/true) && done()) return;
    throw_if_failed(/*listen=*/false);
    if (watch.seconds() > timeout_seconds_) give_up(what);
  }
}

void Group::call_off(const std::exception& reason) {
  std::call_once(calls_off_, [&] {
    reason_to_call_off_ = encode_error(reason, size_ > 1 ? formatted("rank {}: ", rank_) : "");
    is_called_off_ = true;
  });
}

void Group::fail(const std::exception& reason) {
  if (failure_) return;
  failure_ = encode_error(reason, size_ > 1 ? formatted("rank {}: ", rank_) : "");
  send(std::nullopt, *failure_);
}

// Ranks that are at different calls may wait for each other. So one that has been listening within
// one call for long tells its neighbours where it is, and some pair then finds the difference.
bool Group::has_failed(bool listen) {
  if (is_called_off_ && !failure_) send(std::nullopt, *(failure_ = reason_to_call_off_));
  if (!listen || failure_) return failure_.has_value();
  if (std::exchange(listening_at_, ledger_.note().count) != ledger_.note().count) {
    listening_.emplace();
  } else if (listening_ && listening_->seconds() > kSecondsToDoubt) {
    listening_.reset();
    for (const int step : {1, size_ - 1}) {
      if (size_ > 1) send((rank_ + step) % size_, kCalls + as_text(ledger_.note()));
    }
  }
  take_notices();
  if (!failure_) compare_calls();
  if (!failure_ && !waits_.empty()) call_the_roll();
  return failure_.has_value();
}

void Group::throw_if_failed(bool listen) {
  if (!has_failed(listen)) return;
  if (missing_) throw DeadlineError(failure_->substr(1), *missing_);
  throw_encoded(*failure_);
}

}  // namespace meshfuse
