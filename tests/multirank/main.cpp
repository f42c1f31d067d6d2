// The multi-rank suite. Under mpirun each process is a rank; otherwise --ranks=N starts threads.
// It also takes --device=host|cuda, --transport=NAME, --soak=CALLS and --quick.
#include <gtest/gtest-spi.h>

#include <span>

#include "base/text.h"
#include "device/cuda/cuda_device.h"
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

WorldOptions options = {.device = "host", .timeout_seconds = 120, .checked = true};
int calls_in_soak = 300;
bool is_quick = false;
// Processes keep their world between tests, since NCCL is slow to connect. The verdicts go through
// another, which no test can break.
std::optional<World> kept_world;
std::optional<World> verdict_world;

// "F" and the failures, "S" and why the test was skipped, or nothing.
std::string run_rank(const World& world, const std::function<void(const World&)>& body) {
  ::testing::TestPartResultArray results;
  std::string verdict;
  try {
    const ::testing::ScopedFakeTestPartResultReporter reporter(
        ::testing::ScopedFakeTestPartResultReporter::INTERCEPT_ONLY_CURRENT_THREAD, &results);
    body(world);
    for (int i = 0; i < results.size(); ++i) {
      if (results.GetTestPartResult(i).fatally_failed())
        throw Error("it stopped at a failed assertion");
    }
    world.barrier();
  } catch (const std::exception& error) {
    world.abort(error);
    verdict = fmt::format("F{}\n", error.what());
  }
  for (int i = 0; i < results.size(); ++i) {
    const ::testing::TestPartResult& result = results.GetTestPartResult(i);
    if (result.skipped() && verdict.empty()) verdict = std::string("S") + result.message();
    if (!result.failed()) continue;
    if (!verdict.starts_with("F")) verdict = "F";
    verdict +=
        fmt::format("{}:{}: {}\n", result.file_name(), result.line_number(), result.message());
  }
  return verdict;
}

std::vector<std::string> collect_verdicts(const std::function<void(const World&)>& body) {
  if (verdict_world) {
    if (!kept_world) kept_world = World::join(options);
    return verdict_world->all_gather(run_rank(*kept_world, body));
  }
  std::vector<std::string> verdicts(std::max(options.ranks, 1));
  const std::string error = error_of([&] {
    launch(options, [&](const World& world) { verdicts[world.rank()] = run_rank(world, body); });
  });
  if (error != "no error" && verdicts[0].empty()) verdicts[0] = "F" + error;
  return verdicts;
}

}  // namespace

const WorldOptions& suite_options() { return options; }

int rounds_for(int usual) { return is_quick ? usual / 8 + 1 : usual; }

int soak_calls() { return calls_in_soak; }

void on_every_rank(const std::function<void(const World&)>& body) {
  const std::vector<std::string> verdicts = collect_verdicts(body);
  std::map<std::string, std::vector<size_t>> failures;
  for (size_t rank = 0; rank < verdicts.size(); ++rank) {
    if (verdicts[rank].starts_with("F")) failures[verdicts[rank].substr(1)].push_back(rank);
  }
  if (failures.empty() && verdicts[0].starts_with("S")) GTEST_SKIP() << verdicts[0].substr(1);
  if (failures.empty()) return;
  kept_world.reset();
  FAIL() << join(failures, "", [](const auto& entry) {
    return fmt::format("On rank {}:\n{}", join(entry.second), entry.first);
  });
}

}  // namespace meshfuse

int main(int count, char** words) try {
  using namespace meshfuse;
  ::testing::InitGoogleTest(&count, words);
  for (const std::string word : std::span(words + 1, count - 1)) {
    const std::string value = word.substr(word.find('=') + 1);
    if (word.starts_with("--ranks=")) {
      options.ranks = std::stoi(value);
    } else if (word.starts_with("--device=")) {
      options.device = value;
    } else if (word.starts_with("--transport=")) {
      options.transport = value;
    } else if (word.starts_with("--soak=")) {
      calls_in_soak = std::stoi(value);
    } else if (word == "--quick") {
      is_quick = true;
    } else {
      throw UsageError("unknown option " + word);
    }
  }
  if (launcher_rank()) verdict_world = World::join({.device = "host", .timeout_seconds = 600});
  const bool reports = launcher_rank().value_or(0) == 0;
  ::testing::TestEventListeners& listeners = ::testing::UnitTest::GetInstance()->listeners();
  if (!reports) {
    delete listeners.Release(listeners.default_result_printer());
    delete listeners.Release(listeners.default_xml_generator());
  }
  int status = 0;
  if (options.device == "cuda" && visible_gpus().count == 0) {
    if (reports) fmt::print("Skipped: no GPU ({})\n", visible_gpus().problem);
  } else {
    status = RUN_ALL_TESTS();
  }
  kept_world.reset();
  verdict_world.reset();
  return status;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
