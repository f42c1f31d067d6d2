#include <map>
#include <mutex>

#include "transport/group.h"

namespace meshfuse {
namespace {

struct Board {
  struct Round {
    std::vector<std::string> parts;
    int posted = 0, taken = 0;
  };
  std::mutex mutex;
  std::map<int64_t, Round> rounds;
  std::optional<std::string> error;
};

class ThreadGroup : public Group {
 public:
  ThreadGroup(int rank, int size, double timeout_seconds, std::shared_ptr<Board> board)
      : Group(rank, size, timeout_seconds), board_(std::move(board)) {}

  std::vector<std::string> all_gather(const std::string& bytes) override {
    throw_if_failed(/*listen=*/false);
    const int64_t number = next_round_++;
    std::unique_lock lock(board_->mutex);
    Board::Round& round = board_->rounds[number];
    round.parts.resize(size());
    round.parts[rank()] = bytes;
    ++round.posted;
    lock.unlock();
    wait_until(
        [&] {
          const std::lock_guard guard(board_->mutex);
          return round.posted == size();
        },
        "the other ranks");
    std::vector<std::string> parts = round.parts;
    lock.lock();
    if (++round.taken == size()) board_->rounds.erase(number);
    return parts;
  }

 private:
  void announce(const std::string& error) override {
    const std::lock_guard guard(board_->mutex);
    if (!board_->error) board_->error = error;
  }

  std::optional<std::string> announced() override {
    const std::lock_guard guard(board_->mutex);
    return board_->error;
  }

  std::shared_ptr<Board> board_;
  int64_t next_round_ = 0;
};

}  // namespace

std::vector<std::unique_ptr<Group>> make_thread_groups(int size, double timeout_seconds) {
  const auto board = std::make_shared<Board>();
  std::vector<std::unique_ptr<Group>> groups;
  groups.reserve(size);
  for (int rank = 0; rank < size; ++rank)
    groups.push_back(std::make_unique<ThreadGroup>(rank, size, timeout_seconds, board));
  return groups;
}

}  // namespace meshfuse
