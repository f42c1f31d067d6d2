// Processes that share a store of values, and nothing else.

#include "transport/group.h"

namespace meshfuse {
namespace {

// A store may be a network away.
constexpr double kSecondsBetweenLooks = 0.01;

std::string with_length(const std::string& text) {
  return formatted("{:020}{}", text.size(), text);
}

class StoreGroup : public Group {
 public:
  StoreGroup(const Rendezvous& store, std::string prefix, double timeout_seconds)
      : Group(store.rank, store.size, timeout_seconds), store_(store), prefix_(std::move(prefix)) {}

  std::unique_ptr<Group> duplicate() override {
    return std::make_unique<StoreGroup>(store_, formatted("{}{}.", prefix_, ++duplicates_),
                                        timeout_seconds());
  }

  bool all_are_leaving() override {
    store_.put(key("leaving", rank()), "1");
    int next = 0;
    const auto have_all_said_so = [&] {
      while (next < size() && store_.find(key("leaving", next))) ++next;
      return next == size();
    };
    return !has_failed() && happens_within(kSecondsToLeave, have_all_said_so);
  }

 private:
  std::string key(std::string_view kind, int owner) const {
    return formatted("{}{}.{}", prefix_, kind, owner);
  }

  // Rank 0 joins the parts. No rank replaces its own before all have read the last ones.
  std::vector<std::string> gather(const std::string& bytes) override {
    const std::string round = with_length(std::to_string(++rounds_));
    const auto await = [&](const std::string& name) {
      std::optional<std::string> value;
      wait_until([&] { return (value = store_.find(name)) && value->starts_with(round); },
                 ledger().latest_name());
      return value->substr(round.size());
    };
    std::string all = with_length(bytes);
    for (int other = 1; other < size() && rank() == 0; ++other) all += await(key("part", other));
    store_.put(key("part", rank()), round + all);
    if (rank() != 0) all = await(key("part", 0));
    std::vector<std::string> parts;
    for (size_t at = 0, digits = with_length("").size(); at < all.size();
         at += digits + parts.back().size())
      parts.push_back(all.substr(at + digits, std::stoull(all.substr(at, digits))));
    return parts;
  }

  // Only neighbours are sent notices of their own, and only the latest counts.
  void send(std::optional<int> to, const std::string& text) override {
    store_.put(key(to ? "neighbours" : "all", rank()), text);
    if (!to) store_.put(key("news", 0), "1");
  }

  std::vector<Notice> receive() override {
    std::vector<Notice> notices;
    if (since_look_.seconds() < kSecondsBetweenLooks) return notices;
    const auto look = [&](std::string_view kind, int sender) {
      const std::optional<std::string> text =
          sender == rank() ? std::nullopt : store_.find(key(kind, sender));
      if (text && std::exchange(seen_[key(kind, sender)], *text) != *text)
        notices.emplace_back(sender, *text);
    };
    for (const int step : {1, size() - 1}) look("neighbours", (rank() + step) % size());
    for (int sender = store_.find(key("news", 0)) ? 0 : size(); sender < size(); ++sender)
      look("all", sender);
    since_look_ = {};
    return notices;
  }

  Notices notices() const override { return Notices::InLongWaits; }

  Rendezvous store_;
  std::string prefix_;
  int64_t rounds_ = 0, duplicates_ = 0;
  Stopwatch since_look_;
  std::map<std::string, std::string> seen_;
};

}  // namespace

std::unique_ptr<Group> make_store_group(const Rendezvous& rendezvous, double timeout_seconds) {
  return std::make_unique<StoreGroup>(rendezvous, "meshfuse.", timeout_seconds);
}

}  // namespace meshfuse
