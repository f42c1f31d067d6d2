// Times and verifies what pencil codes do, on an N^3 grid. bench/pencils.py runs it beside cuFFT.
//   pencils N RANKS TRANSPORT [ROW..]
// It prints each row's name, its microseconds, and rank 0's bytes of workspace.
#include <meshfuse/meshfuse.h>

#include <algorithm>
#include <format>
#include <print>

namespace {

using namespace meshfuse;

struct Row {
  std::string name;
  // Define the input a from the indices i, j and k; the work; and its error, from its output b.
  std::string type, layout, made, work, error;
  WorldOptions options{};
};

std::vector<Row> rows_for(int64_t share_bytes) {
  const std::string wave =
      "exp(complex(0, cast(mod(3 * i + 5 * j + 7 * k, N), f32) * (6.283185307179586 / N)))";
  const std::string forward = "b = fft(fft(fft(a, 2), 1), 0)\noutput b";
  const std::string spike =
      "abs(b / (N * N * N) - where(eq(i * N * N + j * N + k, 3 * N * N + 5 * N + 7), 1, 0))";
  const std::string count = "cast(i * 7 + j * 3 + k, f32)";
  const std::string same = "abs(b - " + count + ")";
  const std::string turned = "b = copy(a)\noutput b on m[x, _, y] order(0, 2, 1)";
  const std::string filled = "b = update_halo(a, [0, 1, 2], [true, true, true])\noutput b";
  return {
      {"fft", "c64", "m[x, y, _]", wave, forward, spike},
      {"fft-any-order", "c64", "m[x, y, _]", wave, forward + " order(1, 2, 0)", spike},
      {"fft-slab", "c64", "m[x*y, _, _]", wave, forward, spike},
      {"fft-overlap",
       "c64",
       "m[x, y, _]",
       wave,
       forward,
       spike,
       {.overlap_bytes = share_bytes / 4}},
      {"derivative", "f32", "m[x, y, _]", "real(" + wave + ")",
       "s = fft(fft(rfft(a, 2), 1), 0) * complex(0, where(lt(2 * i, N), i, i - N))\n"
       "b = irfft(ifft(ifft(s, 0), 1), 2, N)\noutput b on m[x, y, _]",
       "abs(b + 3 * imag(" + wave + ")) / N"},
      {"halo", "f32", "m[x, y, _] halo(1, 1, 1)", count, filled + " into a", same},
      {"halo-copy", "f32", "m[x, y, _] halo(1, 1, 1)", count, filled, same},
      {"transpose", "f32", "m[x, y, _]", count, turned, same},
      {"transpose-halos", "f32", "m[x, y, _] halo(1, 1, 1)", count, turned + " halo(1, 1, 1)",
       same},
      {"in-place", "f32", "m[x, y, _]", count, turned + " into a", same},
      {"in-place-quarter",
       "f32",
       "m[x, y, _]",
       count,
       turned + " into a",
       same,
       {.scratch_limit = share_bytes / 4}},
  };
}

void time_row(const World& world, const Row& row, int64_t n) {
  const auto prepare = [&](const std::string& statements) {
    const std::string preamble = std::format(
        "mesh m = (x: {}, y: *)\ni = iota([N, 1, 1], 0, i64)\n"
        "j = iota([N, 1], 0, i64)\nk = iota([N], 0, i64)\n",
        world.size() % 2 == 0 ? 2 : 1);
    return Program(Fusion::parse(preamble + statements), world).prepare({{"N", n}});
  };
  const Plan plan =
      prepare(std::format("input a: {}[N, N, N] on {}\n{}", row.type, row.layout, row.work));
  const Tensors inputs = {{"a", Tensor(world, plan.inputs().at("a"))}};
  Plan maker = prepare(std::format("a = {}\noutput a on {}", row.made, row.layout));
  maker.bind_output("a", inputs.at("a"));
  maker.run();
  const TensorSpec& result = plan.outputs().at("b");
  const Plan checker =
      prepare(std::format("input b: {}[N, N, N] on {}\nerror = max({}, [0, 1, 2])\noutput error",
                          name_of(result.type), result.layout.to_string(), row.error));
  const double error = unshard(checker.run(plan.run(inputs)).at("error")).get(0).real();
  if (!(error < 1e-5)) throw Error(std::format("{} is off by {}", row.name, error));
  const double microseconds = time_calls(world, [&] { plan.run(inputs); }).median;
  if (world.rank() == 0)
    std::println("{} {:.0f} {}", row.name, microseconds, plan.workspace_bytes());
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  if (arguments.size() < 3) throw UsageError("expected N RANKS TRANSPORT [ROW..]");
  const int64_t n = std::stoll(arguments[0]);
  const int ranks = std::stoi(arguments[1]);
  for (Row& row : rows_for(4 * n * n * n / ranks)) {
    if (arguments.size() > 3 && std::ranges::count(arguments, row.name) == 0) continue;
    row.options.ranks = ranks;
    row.options.transport = arguments[2];
    launch(row.options, [&](const World& world) { time_row(world, row, n); });
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "pencils: %s\n", error.what());
  return 1;
}
