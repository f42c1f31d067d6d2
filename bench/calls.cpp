// Times what surrounds the kernels, through the C++ interface. bench/run.py runs it.
//   calls prepare P.mf...   each program's first call, in milliseconds and kernels
//   calls warm              new sizes, and warm calls that allocate their results
//   calls borrowed N        under mpirun: an N by N transpose from and to borrowed memory
#include <meshfuse/meshfuse.h>

#include <algorithm>
#include <chrono>
#include <print>

namespace {

using namespace meshfuse;

double milliseconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

void time_first_calls(const World& world, const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    const int64_t before = world.counters().compiles;
    const double time = milliseconds_of([&] { Program(Fusion::read(path), world).prepare(); });
    std::println("{} {}", time, world.counters().compiles - before);
  }
}

void time_warm_calls(const World& world) {
  const Fusion fusion = Fusion::parse(R"(
      input a: bf16[T, 4096]
      input r: bf16[T, 4096]
      input w: bf16[4096]
      h = a + r
      y = rms_norm(h, w, 1e-5)
      output h
      output y)");
  Program program(fusion, world);
  std::vector<double> times;
  for (int tokens = 1; tokens <= 512; ++tokens)
    times.push_back(milliseconds_of([&] { program.prepare({{"T", tokens}}); }));
  std::ranges::sort(times);
  std::println("| A new value of T, from 1 to 512: median ms, and compiles | {:.2f}, {} |",
               times[times.size() / 2], world.counters().compiles);
  const Tensors inputs = testing::seeded_inputs(world, program.prepare({{"T", 8}}));
  Tensors outputs;
  std::println("| Warm add + RMSNorm 8x4096, with new results, us | {:.1f} |",
               time_calls(world, [&] { outputs = program(inputs); }).median);
  testing::expect_reference(fusion, {}, inputs, outputs);
}

// Another world's memory is as foreign as a framework's.
void time_borrowed(const World& world, const World& lender, int64_t side) {
  const Fusion fusion = Fusion::parse(R"(
      mesh m = (x: *)
      input a: f32[N, N] on m[x, _]
      b = transpose(a, 0, 1)
      output b on m[x, _])");
  for (const int borrowed : {0, 1, 2, 3}) {
    Plan plan = Program(fusion, world).prepare({{"N", side}});
    const TensorSpec& spec = plan.inputs().at("a");
    const Tensor from = testing::seeded(borrowed % 2 == 1 ? lender : world, spec, "a");
    const Tensor to(borrowed / 2 == 1 ? lender : world, spec);
    lender.synchronize();
    const Tensors inputs = {
        {"a", Tensor::borrow(world, spec, from.data().get(), from.local_shape())}};
    plan.bind_output("b", Tensor::borrow(world, spec, to.data().get(), to.local_shape()));
    const double time = time_calls(world, [&] { plan.run(inputs); }).median;
    testing::run_checked(fusion, plan, inputs);
    constexpr const char* kNames[] = {"Neither", "The input", "The output", "Both"};
    if (world.rank() == 0) std::println("| {} | {:.0f} |", kNames[borrowed], time);
  }
}

}  // namespace

int main(int count, char** words) try {
  const std::string mode = count > 1 ? words[1] : "";
  const std::vector<std::string> rest(words + std::min(count, 2), words + count);
  launch({.transport = "peer"}, [&](const World& world) {
    if (mode == "prepare") return time_first_calls(world, rest);
    if (mode == "warm") return time_warm_calls(world);
    if (mode != "borrowed" || rest.size() != 1)
      throw UsageError("expected prepare P.mf..., warm or borrowed N");
    time_borrowed(world, World::join({.transport = "mpi"}), std::stoll(rest[0]));
  });
  return 0;
} catch (const std::exception& error) {
  std::println(stderr, "{}", error.what());
  return 1;
}
