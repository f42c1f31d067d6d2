// A rank in a loop of transposes and all-reduces, for tests that start ranks and watch them fail.
//   faulty_rank DEVICE TRANSPORT DEADLINE VICTIM FAULT MOMENT [FOLDER RANK SIZE]
// The ranks meet in the folder, or with none by MPI. Each prints the error that it gets.
#include <meshfuse/meshfuse.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

namespace {

using namespace meshfuse;
using namespace std::chrono_literals;

Rendezvous in_folder(const std::filesystem::path& folder, int rank, int size) {
  const auto put = [=](const std::string& key, const std::string& value) {
    const std::filesystem::path draft = folder / std::format("draft.{}", rank);
    std::ofstream(draft) << value;
    std::filesystem::rename(draft, folder / key);
  };
  const auto find = [=](const std::string& key) -> std::optional<std::string> {
    const std::ifstream file(folder / key);
    if (!file) return std::nullopt;
    return (std::ostringstream() << file.rdbuf()).str();
  };
  return {rank, size, put, find};
}

void strike(const std::string& fault) {
  if (fault == "exit") std::exit(0);  // NOLINT(concurrency-mt-unsafe): no other thread exits.
  if (fault == "throw") throw Error("the victim throws");
  if (fault == "slow") return std::this_thread::sleep_for(1s);
  if (fault != "memory" && std::raise(fault == "kill" ? SIGKILL : SIGSTOP) != 0)
    throw Error("raise failed");
}

void work(const World& world, const std::string& fault, bool is_endless) {
  const Plan plan = Program(Fusion::parse(R"(mesh m = (x: *)
      input a: f32[64 * x, 64 * x] on m[x, _]
      b = transpose(a, 0, 1) on m[x, _]
      total = sum(b, [0])
      output total)"),
                            world)
                        .prepare();
  const Tensors inputs = testing::seeded_inputs(world, plan);
  plan.run(inputs);
  world.barrier();
  // A signal comes at any point of a call.
  const bool is_signal = fault == "kill" || fault == "stop";
  const std::jthread timer([&] {
    std::this_thread::sleep_for(3ms);
    if (is_signal) strike(fault);
  });
  for (int call = 0; call < (is_endless ? INT32_MAX : 30); ++call) {
    if (call == 5 && fault == "memory") world.allocate(int64_t{1} << 50);
    if (call == 5 && !fault.empty() && !is_signal) strike(fault);
    plan.run(inputs);
    if (call % 10 == 0) world.synchronize();
  }
  world.barrier();
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  const WorldOptions options = {.device = arguments.at(0),
                                .transport = arguments.at(1),
                                .timeout_seconds = std::stod(arguments.at(2))};
  const int rank = arguments.size() > 6 ? std::stoi(arguments.at(7)) : launcher_rank().value();
  const std::string fault = rank == std::stoi(arguments.at(3)) ? arguments.at(4) : "";
  if (!fault.empty() && arguments.at(5) == "start") strike(fault);
  work(arguments.size() > 6
           ? World::join(in_folder(arguments[6], rank, std::stoi(arguments.at(8))), options)
           : World::join(options),
       fault, arguments[4] != "slow");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
