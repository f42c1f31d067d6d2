// Between threads: each receiver copies straight out of its senders' buffers.
#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "base/check.h"
#include "transport/transport.h"

namespace meshfuse {

struct Letter {
  Message message;
  int tag;
  std::shared_ptr<Event> ready;
  // Set by the receiver: after it, the sender may reuse its buffer.
  std::shared_ptr<Event> copied{};
};

struct Mailboxes {
  std::mutex mutex;
  // By sender and receiver.
  std::map<std::pair<int, int>, std::deque<std::shared_ptr<Letter>>> queues;
};

namespace {

class CopyTransport : public Transport {
 public:
  CopyTransport(Group& group, Device& device, std::shared_ptr<Mailboxes> mailboxes)
      : group_(group), rank_(group.rank()), device_(device), mailboxes_(std::move(mailboxes)) {}

  void start(Exchange&& exchange) override {
    expected_ = std::move(exchange.receives);
    tag_ = exchange.tag;
    const std::shared_ptr<Event> ready = device_.record();
    const std::lock_guard guard(mailboxes_->mutex);
    for (const Message& message : exchange.sends) {
      posted_.push_back(std::make_shared<Letter>(Letter{message, tag_, ready}));
      mailboxes_->queues[{rank_, message.peer}].push_back(posted_.back());
    }
  }

  bool poll() override {
    std::set<int> silent;
    std::erase_if(expected_, [&](const Message& message) {
      if (!silent.contains(message.peer) && receive(message)) return true;
      silent.insert(message.peer);
      return false;
    });
    if (!expected_.empty()) return false;
    const std::shared_ptr<Event> copied = taken_.empty() ? nullptr : device_.record();
    {
      const std::lock_guard guard(mailboxes_->mutex);
      for (const std::shared_ptr<Letter>& post : taken_) post->copied = copied;
      // The sender then holds the last reference, and releases its buffer after waiting.
      taken_.clear();
      if (!std::all_of(posted_.begin(), posted_.end(),
                       [](const auto& post) { return post->copied; }))
        return false;
    }
    for (const std::shared_ptr<Letter>& post : posted_) device_.wait(*post->copied);
    posted_.clear();
    return true;
  }

 private:
  bool receive(const Message& message) {
    std::unique_lock lock(mailboxes_->mutex);
    std::deque<std::shared_ptr<Letter>>& queue = mailboxes_->queues[{message.peer, rank_}];
    if (queue.empty()) return false;
    const Letter& post = *taken_.emplace_back(std::move(queue.front()));
    queue.pop_front();
    lock.unlock();
    check_arrival(group_, {message.peer, post.tag, post.message.bytes}, tag_, message.bytes);
    device_.wait(*post.ready);
    device_.copy(message.data.get(), post.message.data.get(), message.bytes);
    return true;
  }

  Group& group_;
  int rank_;
  int tag_ = 0;
  Device& device_;
  std::shared_ptr<Mailboxes> mailboxes_;
  std::vector<Message> expected_;
  std::vector<std::shared_ptr<Letter>> posted_, taken_;
};

}  // namespace

std::shared_ptr<Mailboxes> make_mailboxes() { return std::make_shared<Mailboxes>(); }

std::unique_ptr<Transport> make_copy_transport(Group& group, Device& device,
                                               std::shared_ptr<Mailboxes> mailboxes) {
  return std::make_unique<CopyTransport>(group, device, std::move(mailboxes));
}

}  // namespace meshfuse
