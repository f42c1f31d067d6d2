// What every transport must do. CMake runs this against each.
#include <cstring>

#include "multirank/rank_test.h"
#include "runtime/world_state.h"

namespace meshfuse {
namespace {

// Messages whose bytes depend on their ends and on their place among those of the two.
class Post {
 public:
  explicit Post(const World& world) : rank_(world.rank()), endpoint_(world.state().endpoint) {
    endpoint_.connect();
  }

  void send(int peer, int64_t bytes) {
    const Message& message = exchange_.sends.emplace_back(allocate(peer, bytes));
    const std::vector<std::byte> pattern = pattern_of(rank_, peer, sent_[peer]++);
    for (const auto& [start, length] : samples(bytes))
      endpoint_.device().copy(message.data.get() + start, pattern.data() + start % 251, length);
    endpoint_.synchronize();
  }

  void receive(int peer, int64_t bytes) { exchange_.receives.push_back(allocate(peer, bytes)); }

  // Only the transport holds the sent messages, and it may return before they have arrived.
  void exchange() {
    arrived_.append_range(exchange_.receives);
    endpoint_.exchange(std::exchange(exchange_, {}), "a test");
  }

  void expect_arrivals() {
    std::map<int, int> received;
    for (const Message& message : arrived_) {
      const std::vector<std::byte> pattern =
          pattern_of(message.peer, rank_, received[message.peer]++);
      for (const auto& [start, length] : samples(message.bytes)) {
        std::vector<std::byte> bytes(length);
        endpoint_.device().copy(bytes.data(), message.data.get() + start, length);
        endpoint_.synchronize();
        ASSERT_EQ(std::memcmp(bytes.data(), pattern.data() + start % 251, length), 0)
            << message.bytes << " bytes from rank " << message.peer << ", at " << start;
      }
    }
  }

 private:
  static constexpr int64_t kSampleBytes = 1 << 16;

  Message allocate(int peer, int64_t bytes) const {
    return {peer, endpoint_.device().allocate(bytes), bytes};
  }

  // Both ends of a message, and stretches that span each multiple of 2^28.
  static std::vector<std::pair<int64_t, int64_t>> samples(int64_t bytes) {
    std::vector<std::pair<int64_t, int64_t>> stretches;
    const int64_t length = std::min(bytes, kSampleBytes);
    for (int64_t middle = 0; middle < bytes + (1 << 28); middle += 1 << 28)
      stretches.emplace_back(std::clamp<int64_t>(middle - length / 2, 0, bytes - length), length);
    return stretches;
  }

  // It repeats after 251 bytes.
  static std::vector<std::byte> pattern_of(int sender, int receiver, int place) {
    std::vector<std::byte> pattern(kSampleBytes + 251);
    for (size_t i = 0; i < pattern.size(); ++i)
      pattern[i] = static_cast<std::byte>(i % 251 + 31 * sender + 7 * receiver + 101 * place);
    return pattern;
  }

  int rank_;
  Endpoint& endpoint_;
  Exchange exchange_;
  std::vector<Message> arrived_;
  std::map<int, int> sent_;
};

MESHFUSE_TEST(Transport, MatchesEachPeersMessagesInOrder) {
  Post post(world);
  const int64_t before = world.counters().wire_bytes;
  int64_t total = 0;
  for (const int64_t bytes : {3'000'001, 1, 70'000, 5, 5, 8192}) {
    for (int peer = 0; peer < world.size(); ++peer) {
      post.send(peer, bytes + world.rank());
      post.receive(peer, bytes + peer);
      total += peer == world.rank() ? 0 : bytes + peer;
    }
  }
  post.exchange();
  post.expect_arrivals();
  EXPECT_EQ(world.counters().wire_bytes - before, total);
}

MESHFUSE_TEST(Transport, KeepsExchangesApartWhenRanksRunAhead) {
  Post post(world);
  Dice dice(7);
  for (int round = 0; round < 100; ++round) {
    const int sender = dice.between(0, world.size() - 1);
    const int receiver = dice.between(0, world.size() - 1);
    const int bytes = dice.pick<int>({8, 20'000, 300'000});
    if (world.rank() == sender) post.send(receiver, bytes);
    if (world.rank() == receiver) post.receive(sender, bytes);
    post.exchange();
  }
  post.expect_arrivals();
}

MESHFUSE_TEST(Transport, TakesAMessageOfMoreThanTwoBillionBytes) {
  if (world.size() != 2) GTEST_SKIP() << "it runs on two ranks";
  Post post(world);
  const int64_t bytes = (int64_t{1} << 31) + 12345;
  world.rank() == 0 ? post.send(1, bytes) : post.receive(0, bytes);
  post.exchange();
  post.expect_arrivals();
}

// These break their world, so each starts its own.
std::string error_in_own_world(const std::function<void(const World&)>& body) {
  return error_of([&] { launch(suite_options(), body); });
}

TEST(Transport, PassesOnTheFailureOfARankThatOthersWaitFor) {
  const std::string error = error_in_own_world([](const World& world) {
    Post post(world);
    if (world.rank() == 0) throw Error("out of stamps");
    post.receive(0, 100'000);
    post.exchange();
    world.synchronize();
  });
  on_every_rank([&](const World&) { EXPECT_THAT(error, HasSubstr("out of stamps")); });
}

TEST(Transport, RefusesAMessageOfAnotherSize) {
  for (const int64_t sent : {100, 300}) {
    bool can_tell = false;
    const std::string error = error_in_own_world([&](const World& world) {
      if (world.size() == 1 || world.state().endpoint.messenger() == "nccl") return;
      if (world.rank() == 0 || launcher_rank()) can_tell = true;
      Post post(world);
      if (world.rank() == 0) post.send(1, sent);
      if (world.rank() == 1) post.receive(0, 200);
      post.exchange();
    });
    if (!can_tell) GTEST_SKIP() << "it needs two ranks, and NCCL does not tell a message's size";
    on_every_rank([&](const World&) { EXPECT_THAT(error, HasSubstr("200 are expected")); });
  }
}

}  // namespace
}  // namespace meshfuse
