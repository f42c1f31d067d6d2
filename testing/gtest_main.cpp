// The main of meshfuse::testing. It is compiled with each suite, so it needs nothing but meshfuse
// and GoogleTest.
#include <gtest/gtest-spi.h>
#include <meshfuse/gtest.h>

#include <algorithm>
#include <iostream>
#include <span>

namespace meshfuse::testing {
namespace {

namespace gtest = ::testing;

WorldOptions suite = {.timeout_seconds = 120, .checked = true};
// Processes keep their world between tests, since NCCL is slow to connect. The verdicts go through
// another, which no test can break.
std::optional<World> kept_world;
std::optional<World> verdict_world;

std::map<std::string, std::optional<std::string>>& declared_options() {
  static std::map<std::string, std::optional<std::string>> options = {
      {"ranks", {}}, {"device", {}}, {"transport", {}}, {"timeout", {}}};
  return options;
}

// A verdict is "F" and the failures, "S" and why the test was skipped, or nothing.
void add_to(std::string& verdict, const gtest::TestPartResult& result) {
  if (result.skipped() && verdict.empty()) verdict = std::string("S") + result.message();
  if (!result.failed()) return;
  if (!verdict.starts_with("F")) verdict = "F";
  if (result.file_name() != nullptr)
    verdict += result.file_name() + (":" + std::to_string(result.line_number()) + ": ");
  verdict += std::string(result.message()) + "\n";
}

// Each different failure once, with its ranks.
std::string failures_in(const std::vector<std::string>& verdicts) {
  std::map<std::string, std::string> ranks;
  for (size_t rank = 0; rank < verdicts.size(); ++rank) {
    if (!verdicts[rank].starts_with("F")) continue;
    std::string& listed = ranks[verdicts[rank].substr(1)];
    listed += (listed.empty() ? "" : ", ") + std::to_string(rank);
  }
  std::string text;
  for (const auto& [failure, listed] : ranks) text += "On rank " + listed + ":\n" + failure;
  return text;
}

std::string verdict_of_rank(const World& world, const std::function<void(const World&)>& body) {
  using Reporter = gtest::ScopedFakeTestPartResultReporter;
  gtest::TestPartResultArray results;
  std::string verdict;
  try {
    const Reporter reporter(Reporter::INTERCEPT_ONLY_CURRENT_THREAD, &results);
    body(world);
    for (int i = 0; i < results.size(); ++i) {
      if (results.GetTestPartResult(i).fatally_failed())
        throw Error("it stopped at a failed assertion");
    }
    world.barrier();
  } catch (const std::exception& error) {
    world.abort(error);
    verdict = std::string("F") + error.what() + "\n";
  } catch (...) {
    world.abort(Error("it threw what is no std::exception"));
    verdict = "Fit threw what is no std::exception\n";
  }
  for (int i = 0; i < results.size(); ++i) add_to(verdict, results.GetTestPartResult(i));
  return verdict;
}

std::vector<std::string> collect_verdicts(const std::function<void(const World&)>& body) {
  if (verdict_world) {
    if (!kept_world) kept_world = World::join(suite);
    return verdict_world->all_gather(verdict_of_rank(*kept_world, body));
  }
  std::vector<std::string> verdicts(std::max(suite.ranks, 1));
  try {
    launch(suite,
           [&](const World& world) { verdicts[world.rank()] = verdict_of_rank(world, body); });
  } catch (const std::exception& error) {
    if (failures_in(verdicts).empty()) verdicts[0] = std::string("F") + error.what();
  }
  return verdicts;
}

// Every process runs plain tests too. It is the last listener, and so the first to see a test end.
class SharedVerdicts : public gtest::EmptyTestEventListener {
  void OnTestEnd(const gtest::TestInfo& test) override {
    std::string own;
    for (int i = 0; i < test.result()->total_part_count(); ++i)
      add_to(own, test.result()->GetTestPartResult(i));
    std::vector<std::string> verdicts = verdict_world->all_gather(own);
    std::ranges::replace(verdicts, own, std::string());
    if (const std::string others = failures_in(verdicts); !others.empty()) ADD_FAILURE() << others;
  }
};

void read_options(std::span<char*> words) {
  auto& options = declared_options();
  for (const std::string word : words) {
    const size_t equals = std::min(word.find('='), word.size());
    const auto found =
        word.starts_with("--") ? options.find(word.substr(2, equals - 2)) : options.end();
    if (found == options.end()) throw UsageError("unknown option " + word);
    found->second = word.substr(std::min(equals + 1, word.size()));
  }
  const auto read_number = [&](const std::string& name, auto& number) {
    if (!options[name]) return;
    std::istringstream text(*options[name]);
    if (!(text >> number) || !text.eof())
      throw UsageError("--" + name + " needs a number, not '" + *options[name] + "'");
  };
  read_number("ranks", suite.ranks);
  read_number("timeout", suite.timeout_seconds);
  suite.transport = options["transport"].value_or("auto");
  suite.device = options["device"].value_or("auto");
  if (suite.device == "auto") suite.device = gpus().empty() ? "host" : "cuda";
}

int run_suite() {
  const bool reports = launcher_rank().value_or(0) == 0;
  gtest::TestEventListeners& listeners = gtest::UnitTest::GetInstance()->listeners();
  if (!reports) {
    delete listeners.Release(listeners.default_result_printer());
    delete listeners.Release(listeners.default_xml_generator());
  }
  if (launcher_rank()) {
    verdict_world = World::join(
        {.device = "host", .transport = "mpi", .timeout_seconds = 5 * suite.timeout_seconds});
    listeners.Append(new SharedVerdicts);
    // Each process would take a seed from its own clock.
    const int32_t seed = gtest::GTEST_FLAG(random_seed);
    if (gtest::GTEST_FLAG(shuffle) && seed == 0)
      gtest::GTEST_FLAG(random_seed) =
          std::stoi(verdict_world->all_gather(std::to_string(std::time(nullptr) % 99999 + 1))[0]);
  }
  if (suite.device != "cuda" || !gpus().empty()) return RUN_ALL_TESTS();
  if (reports) std::cout << "Skipped: no GPU\n";
  return 0;
}

}  // namespace

const WorldOptions& suite_options() { return suite; }

const std::optional<std::string>& suite_option(std::string_view name) {
  return declared_options()[std::string(name)];
}

void on_every_rank(const std::function<void(const World&)>& body) {
  const std::vector<std::string> verdicts = collect_verdicts(body);
  const std::string failures = failures_in(verdicts);
  if (failures.empty() && verdicts[0].starts_with("S")) GTEST_SKIP() << verdicts[0].substr(1);
  if (failures.empty()) return;
  kept_world.reset();
  FAIL() << failures;
}

}  // namespace meshfuse::testing

int main(int count, char** words) try {
  using namespace meshfuse::testing;
  ::testing::InitGoogleTest(&count, words);
  const auto is_help = [](std::string_view word) { return word == "--help"; };
  if (std::none_of(words, words + count, is_help)) read_options({words + 1, words + count});
  const int status = run_suite();
  kept_world.reset();
  verdict_world.reset();
  return status;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
