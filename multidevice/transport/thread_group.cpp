#include <map>
#include <mutex>

#include "transport/commons.h"

namespace meshfuse {
namespace {

struct Board : Commons {
  using Commons::Commons;

  struct Round {
    std::vector<std::string> parts;
    int posted = 0, taken = 0;
  };
  std::mutex mutex;
  std::map<int64_t, Round> rounds;
  // For each rank, who has sent what.
  std::map<int, std::vector<std::pair<int, std::string>>> notices;
  // Their devices must not end while threads are running.
  std::vector<std::shared_ptr<Board>> duplicates;
};

class ThreadGroup : public Group {
 public:
  ThreadGroup(int rank, int size, double timeout_seconds, std::shared_ptr<Board> board)
      : Group(rank, size, timeout_seconds), board_(std::move(board)) {}

  Commons* commons() const override { return board_.get(); }

  std::unique_ptr<Group> duplicate() override {
    if (rank() == 0) board_->duplicates.push_back(std::make_shared<Board>(size()));
    all_gather("");
    auto group =
        std::make_unique<ThreadGroup>(rank(), size(), timeout_seconds(), board_->duplicates.back());
    all_gather("");
    return group;
  }

 private:
  std::vector<std::string> gather(const std::string& bytes) override {
    const int64_t number = next_round_++;
    std::unique_lock lock(board_->mutex);
    Board::Round& round = board_->rounds[number];
    round.parts.resize(size());
    round.parts[rank()] = bytes;
    ++round.posted;
    lock.unlock();
    const auto is_complete = [&] {
      const std::lock_guard guard(board_->mutex);
      return round.posted == size();
    };
    wait_until(is_complete, ledger().latest_name());
    std::vector<std::string> parts = round.parts;
    lock.lock();
    if (++round.taken == size()) board_->rounds.erase(number);
    return parts;
  }

  void send(std::optional<int> to, const std::string& text) override {
    const std::lock_guard guard(board_->mutex);
    for (int other = to.value_or(0); other <= to.value_or(size() - 1); ++other) {
      if (other != rank()) board_->notices[other].emplace_back(rank(), text);
    }
  }

  std::vector<Notice> receive() override {
    const std::lock_guard guard(board_->mutex);
    return std::exchange(board_->notices[rank()], {});
  }

  std::shared_ptr<Board> board_;
  int64_t next_round_ = 0;
};

}  // namespace

std::vector<std::unique_ptr<Group>> make_thread_groups(int size, double timeout_seconds) {
  const auto board = std::make_shared<Board>(size);
  std::vector<std::unique_ptr<Group>> groups;
  for (int rank = 0; rank < size; ++rank)
    groups.push_back(std::make_unique<ThreadGroup>(rank, size, timeout_seconds, board));
  return groups;
}

}  // namespace meshfuse
