// Moves in place, and exchanges that overlap other steps.
#include "base/integer.h"
#include "base/text.h"
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

// A permutation of `a` between two drawn layouts.
std::string drawn_move(Dice& dice, int ranks, int least, int most, bool is_in_place) {
  Shape shape(dice.between(2, 3));
  for (int64_t& size : shape) size = dice.between(least, most) * (shape.size() == 2 ? 4 : 1);
  const Mesh mesh = dice.mesh("m", ranks);
  const auto draw = [&] {
    Layout layout = dice.layout(mesh, shape);
    if (dice.one_in(4)) layout.halo = std::vector<Size>(shape.size(), 1);
    return layout;
  };
  Fusion fusion;
  const Value a = fusion.input("a", dice.pick<DType>({DType::F32, DType::I8, DType::C64}),
                               {shape.begin(), shape.end()}, draw());
  const std::vector<int> dims = dice.permutation(shape.size());
  const Value b = permute(dice.one_in(3) ? cast(a, DType::F64) + 1 : a, dims);
  for (size_t dim = 0; dim < shape.size(); ++dim) shape[dim] = b.shape()[dim].value();
  is_in_place ? fusion.output_into("b", b, a, draw()) : fusion.output("b", b, draw());
  return fusion.to_string();
}

int64_t share_bytes(const TensorSpec& spec, int rank) {
  return local_box(spec.layout, spec.shape, rank).elements() * size_of(spec.type);
}

MESHFUSE_TEST(InPlace, AMoveTakesOneShareOfScratch) {
  Dice dice(5);
  for (int round = 0; round < 20; ++round)
    run_checked(world, drawn_move(dice, world.size(), 1, 9, true));
  for (const std::string_view order : {"(0, 1, 2)", "(1, 0, 2)", "(2, 1, 0)"}) {
    const Plan plan =
        run_checked(world, formatted("{}input a: f32[19, 17, 5] on m[x:balanced, _, _] order{}\n"
                                     "output a on m[_, x:balanced, _] order(2, 0, 1) into a",
                                     kLine, order));
    EXPECT_LE(plan.workspace_bytes(),
              round_up(std::max(share_bytes(plan.inputs().at("a"), world.rank()),
                                share_bytes(plan.outputs().at("a"), world.rank())),
                       256));
  }
}

MESHFUSE_TEST(InPlace, UnevenPencilsGoThereAndBackInOneBuffer) {
  const auto plan_for = [&](const char* from, const char* to) {
    return Program(Fusion::parse(formatted("{}input a: i32[9, 5] on m{}\noutput a on m{} into a",
                                           kLine, from, to)),
                   world)
        .prepare();
  };
  const Plan there = plan_for("[x, _] halo(0, 1)", "[_, x] order(1, 0)");
  const Plan back = plan_for("[_, x] order(1, 0)", "[x, _] halo(0, 1)");
  const Tensors first = testing::seeded_inputs(world, there);
  const Array expected = unshard(first.at("a"));
  const Tensor last = back.run(there.run(first)).at("a");
  EXPECT_EQ(last.data(), first.at("a").data());
  testing::expect_close(last, expected);
}

TEST(InPlace, AMoveStaysUnderALimit) {
  WorldOptions options = suite_options();
  options.scratch_limit = 4096;
  launch(options, [](const World& world) {
    Dice dice(6);
    for (int round = 0; round < 8; ++round) {
      const std::string text = drawn_move(dice, world.size(), 10, 16, true);
      // Halos and cyclic shares can leave no room to park messages in.
      const std::string refusal = error_of([&] { Program(Fusion::parse(text), world).prepare(); });
      if (refusal.find("exceeds the scratch limit") == std::string::npos) run_checked(world, text);
    }
    for (const std::string_view statements :
         {"input a: f32[96, 96] on m[x, _]\nb = transpose(a, 0, 1) * 2\noutput b into a",
          "input a: f32[101, 93] on m[_, x:balanced]\noutput a on m[x:balanced, _] order(1, 0) "
          "into a",
          "input a: f32[3, 50, 61] on m[_, x, _]\noutput a on m[_, _, x] order(0, 2, 1) into a",
          "input a: f32[90, 100] on m[x, _]\nb = transpose(a, 0, 1)\noutput b on m[_, x] into a"}) {
      const Plan plan = run_checked(world, kLine + std::string(statements));
      if (plan.workspace_bytes() > 4096)
        throw Error(formatted("{} bytes for {}", plan.workspace_bytes(), statements));
    }
  });
}

WorldOptions overlapping(int64_t bytes) {
  WorldOptions options = suite_options();
  options.overlap_bytes = bytes;
  if (options.transport == "peer" || options.transport == "auto")
    options.transport = launcher_rank() ? "mpi" : "copy";
  return options;
}

TEST(Overlap, MovesKeepEveryBit) {
  launch(overlapping(64), [](const World& world) {
    Dice dice(7);
    for (int round = 0; round < 15; ++round)
      run_counted(world, drawn_move(dice, world.size(), 1, 9, false));
  });
}

constexpr std::string_view kBlock = R"(input a: f32[24 * x, 16] on m[x, _]
    input up: f32[8 * x, 16] on m[x, _]
    input down: f32[16, 8 * x] on m[_, x]
    hidden = linear(rms_norm(a, 1, 1e-5), up) on m[_, x]
    sums = linear(gelu(hidden), down) on m[_, _] partial(x)
    y = a + sums
    output y on m[x, _])";

TEST(Overlap, NeighboursGiveTheirResults) {
  launch(overlapping(200), [](const World& world) {
    for (const std::string_view statements : std::initializer_list<std::string_view>{
             kBlock,
             ("input a: f32[24, 24] on m[x, _]\ng = copy(a) on m[_, _]\nc = matmul(g, g) on m[_, "
              "x]\noutput c"),
             "input a: f32[24, 24] on m[x, _]\noutput a on m[_, _] into a",
             ("input a: f32[13, 9, 10] on m[x, _, _]\nb = fft(fft(rfft(a, 2), 1), 0)\n"
              "c = irfft(ifft(ifft(b * 2, 0), 1), 2, 10) - a\noutput b\noutput c on m[x, _, _]"),
             ("input a: c64[13, 9, 5] on m[x, _, _]\ninput b: c64[13, 9, 5] on m[x, _, _]\n"
              "c = fft(fft(a, 1), 0) * fft(fft(b, 1), 0)\noutput c into a"),
             ("input a: f32[30, 11] on m[_, x]\ninput w: f32[11, 20] on m[x, _]\nb = matmul(a, w)\n"
              "c = softmax(b, 1)\nd = sum(b, [0])\noutput c\noutput d"),
             ("input a: f32[41, 20] on m[x, _]\nb = exp(a)\nc = flip(b, 1) on m[_, x]\nd = c - "
              "max(b, [0])\noutput d\noutput b")})
      run_counted(world, kLine + std::string(statements));
  });
}

TEST(Overlap, ChunksTakeTurnsWithProductsAndTransforms) {
  const auto steps = [](const std::string& text, int64_t bytes) {
    return step_names(explain(Fusion::parse(text), {.ranks = 4, .overlap_bytes = bytes}));
  };
  EXPECT_EQ(steps(kLine + std::string(kBlock), 2304),
            "normalization normalization all_gather pointwise matmul all_gather pointwise matmul "
            "pointwise matmul pointwise matmul pointwise reduce_scatter pointwise reduce_scatter "
            "pointwise");
  EXPECT_EQ(steps(kLine + "input a: c64[16, 16, 16] on m[x, _, _]\nb = fft(fft(a, 2), 0)\noutput b",
                  3072),
            "fft transpose transpose all_to_all transpose fft all_to_all transpose fft");
}

TEST(Overlap, AMeasurementChoosesAlikeOnAllRanks) {
  WorldOptions options = overlapping(kMeasuredOverlap);
  options.checked = false;
  launch(options, [](const World& world) {
    run_checked(world, kLine + "input a: c128[2 * x, 140000] on m[x, _]\noutput a on m[_, x]");
  });
}

}  // namespace
}  // namespace meshfuse
