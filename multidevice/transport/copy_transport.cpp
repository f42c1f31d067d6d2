// Between threads: each receiver copies straight out of its senders' buffers.
#include <algorithm>
#include <set>

#include "transport/commons.h"

namespace meshfuse {
namespace {

class CopyTransport : public Transport {
 public:
  CopyTransport(Group& group, Device& device) : group_(group), device_(device) {}

  void start(Exchange&& exchange) override {
    expected_ = std::move(exchange.receives);
    tag_ = exchange.tag;
    const std::shared_ptr<Event> ready = device_.record();
    const std::lock_guard guard(commons_.letters_mutex);
    for (const Message& message : exchange.sends) {
      posted_.push_back(std::make_shared<Letter>(Letter{message, tag_, ready}));
      commons_.letters[{group_.rank(), message.peer}].push_back(posted_.back());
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
      const std::lock_guard guard(commons_.letters_mutex);
      for (const std::shared_ptr<Letter>& post : taken_) post->copied = copied;
      // The sender then holds the last reference, and releases its buffer after waiting.
      taken_.clear();
      if (std::ranges::any_of(posted_, [](const auto& post) { return !post->copied; }))
        return false;
    }
    for (const std::shared_ptr<Letter>& post : posted_) device_.wait(*post->copied);
    posted_.clear();
    return true;
  }

 private:
  bool receive(const Message& message) {
    std::unique_lock lock(commons_.letters_mutex);
    auto& queue = commons_.letters[{message.peer, group_.rank()}];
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
  int tag_ = 0;
  Device& device_;
  Commons& commons_ = *group_.commons();
  std::vector<Message> expected_;
  std::vector<std::shared_ptr<Letter>> posted_, taken_;
};

}  // namespace

std::unique_ptr<Transport> make_copy_transport(Group& group, Device& device) {
  return std::make_unique<CopyTransport>(group, device);
}

}  // namespace meshfuse
