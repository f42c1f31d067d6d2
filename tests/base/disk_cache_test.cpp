#include "base/disk_cache.h"

#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "support/programs.h"

namespace meshfuse {
namespace {

namespace fs = std::filesystem;

class Cache : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), {}}; }

  fs::path folder =
      fs::temp_directory_path() / formatted("meshfuse-cache-{}", std::random_device()());
  DiskCache cache{folder, 100'000};
};

TEST_F(Cache, GivesAnotherUserOfTheFolderWhatWasStored) {
  const std::string bytes("a\0\r\n\xff", 5);
  cache.store("key", bytes);
  const DiskCache other(folder, 100'000);
  EXPECT_EQ(other.find("key"), bytes);
  EXPECT_EQ(other.find("ke"), std::nullopt);
}

TEST_F(Cache, MissesAnEntryThatIsCutOrChanged) {
  for (const int length : {0, 10, 500}) {
    cache.store("key", std::string(1000, 'v'));
    fs::resize_file(files().at(0), length);
    EXPECT_EQ(cache.find("key"), std::nullopt);
  }
  cache.store("key", std::string(1000, 'v'));
  std::fstream(files().at(0)).seekp(700) << 'w';
  EXPECT_EQ(cache.find("key"), std::nullopt);
}

TEST_F(Cache, IsNotUsedIfOthersCanWriteToIt) {
  cache.store("key", "value");
  for (const fs::path& path : {files().at(0), folder}) {
    fs::permissions(path, fs::perms::group_write, fs::perm_options::add);
    EXPECT_EQ(cache.find("key"), std::nullopt);
    fs::permissions(path, fs::perms::group_write, fs::perm_options::remove);
    EXPECT_EQ(cache.find("key"), "value");
  }
}

TEST_F(Cache, OnlyMissesWithoutAFolder) {
  for (const fs::path& path : {fs::path(), fs::path("/dev/null/cache")}) {
    DiskCache absent(path, 1000);
    absent.store("key", "value");
    EXPECT_EQ(absent.find("key"), std::nullopt);
  }
}

// A limit on the size of files stands for a full disk, and holds for root too.
TEST_F(Cache, OnlyMissesIfNothingCanBeWritten) {
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit full = {100, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &full), 0);
  cache.store("key", std::string(5000, 'x'));
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  ASSERT_NE(std::signal(SIGXFSZ, handler), SIG_ERR);
  EXPECT_FALSE(cache.find("key"));
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

TEST_F(Cache, StaysWithinItsSizeAndKeepsWhatIsInUse) {
  std::ofstream(folder / "notes.txt") << "mine";
  cache.store("used", "value");
  for (int i = 0; i < 300; ++i) {
    cache.store(std::to_string(i), std::string(2000, 'v'));
    ASSERT_EQ(cache.find("used"), "value");
  }
  uintmax_t bytes = 0;
  for (const fs::path& path : files()) bytes += fs::file_size(path);
  EXPECT_LE(bytes, 100'000);
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
}

TEST_F(Cache, ShowsAnEntryWholeWhileOthersWriteIt) {
  const std::string value(5000, 'v');
  cache.store("key", value);
  const auto rewrite = [&] {
    for (int i = 0; i < 200; ++i) DiskCache(folder, 100'000).store("key", value);
  };
  const std::jthread first(rewrite);
  const std::jthread second(rewrite);
  for (int i = 0; i < 400; ++i) ASSERT_EQ(cache.find("key"), value);
}

}  // namespace
}  // namespace meshfuse
