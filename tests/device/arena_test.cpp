#include "device/arena.h"

#include "base/host.h"
#include "support/programs.h"

namespace meshfuse {
namespace {

TEST(Arena, DealsNothingTwiceAndJoinsWhatComesBack) {
  constexpr int64_t kBlock = 1 << 16;
  const auto arena = std::make_shared<Arena>();
  // Two blocks that touch must stay two.
  const std::shared_ptr<std::byte> memory = allocate_host(2 * kBlock);
  for (const int64_t start : {int64_t{0}, kBlock})
    arena->add({{memory, memory.get() + start}, kBlock});
  Dice dice(3);
  std::map<std::byte*, std::pair<std::shared_ptr<std::byte>, int64_t>> held;
  for (int step = 0; step < 5000; ++step) {
    const int64_t bytes = dice.between(1, 9000);
    if (const auto piece = dice.one_in(2) ? arena->allocate(bytes) : nullptr) {
      const auto next = held.lower_bound(piece.get());
      ASSERT_TRUE(next == held.end() || piece.get() + bytes <= next->first);
      ASSERT_TRUE(next == held.begin() ||
                  std::prev(next)->first + std::prev(next)->second.second <= piece.get());
      held[piece.get()] = {piece, bytes};
    } else if (!held.empty()) {
      held.erase(std::next(held.begin(), dice.between(0, static_cast<int>(held.size()) - 1)));
    }
  }
  held.clear();
  EXPECT_EQ(arena->allocate(kBlock + 1), nullptr);
  const std::shared_ptr<std::byte> whole = arena->allocate(kBlock);
  ASSERT_NE(whole, nullptr);
  arena->trim();
  EXPECT_EQ(arena->bytes(), kBlock);
  EXPECT_TRUE(arena->contains(whole.get() + kBlock - 1));
}

TEST(Arena, KeepsSharedBlocksUntilTheyAreFarTooMany) {
  const auto arena = std::make_shared<Arena>();
  for (const int64_t bytes : {1024, 2048, 4096, 8192}) arena->add({allocate_host(bytes), bytes});
  const std::shared_ptr<std::byte> used = arena->allocate(2048);
  arena->trim_and_share();
  EXPECT_EQ(arena->bytes(), 1024 + 2048 + 8192);
  arena->trim();
  EXPECT_EQ(arena->bytes(), 1024 + 2048 + 8192);
}

}  // namespace
}  // namespace meshfuse
