#include <numbers>

#include "base/integer.h"
#include "base/text.h"
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

using Complex = std::complex<double>;

// By the definition, along the rows of a matrix.
Array direct_transform(const Array& a, int sign, DType type, int64_t kept, double scale) {
  const int64_t length = a.shape()[1];
  Array result(type, {a.shape()[0], kept});
  for (int64_t at = 0; at < result.elements(); ++at) {
    Complex sum = 0;
    for (int64_t t = 0; t < length; ++t) {
      const auto turns = static_cast<double>(at % kept * t % length) / static_cast<double>(length);
      sum += a.get(at / kept * length + t) * std::polar(1.0, sign * 2 * std::numbers::pi * turns);
    }
    result.set(at, sum * scale);
  }
  return result;
}

void expect_near(const Array& actual, const Array& expected, double allowed) {
  ASSERT_EQ(actual.shape(), expected.shape());
  ASSERT_EQ(actual.type(), expected.type());
  for (int64_t at = 0; at < actual.elements(); ++at)
    ASSERT_LE(std::abs(actual.get(at) - expected.get(at)), allowed) << "at " << at;
}

int count_of(const Explanation& plan, std::string_view kind) {
  return static_cast<int>(std::ranges::count(plan.steps, kind, &Explanation::Step::kind));
}

std::string grid_for(const World& world) {
  return formatted("mesh m = (x: {}, y: *)\n", world.size() % 2 == 0 ? 2 : 1);
}

MESHFUSE_TEST(Fourier, AgreesWithTheDirectSum) {
  Dice dice(1);
  for (const int64_t n : {1, 2, 7, 12, 67, 134}) {
    const Array a(DType::C128, {3, n});
    const Array r(DType::F64, {3, n});
    const Array half(DType::C128, {3, n / 2 + 1});
    for (const Array* array : {&a, &r, &half}) {
      for (int64_t at = 0; at < array->elements(); ++at)
        array->set(at, Complex(dice.between(-9, 9), dice.between(-9, 9)));
    }
    // Its first and last terms have imaginary parts, which are to be ignored.
    const Array mirrored(DType::C128, {3, n});
    for (int64_t at = 0; at < 3 * n; ++at) {
      const Complex term = half.get(at / n * (n / 2 + 1) + std::min(at % n, n - at % n));
      mirrored.set(at, 2 * (at % n) > n ? std::conj(term) : term);
    }
    const std::string text = formatted(R"({}input a: c128[3, {}] on m[_, x]
        input r: f64[3, {}] on m[_, x]
        input half: c128[3, {}] on m[x, _]
        forward = fft(a, 1)
        back = ifft(a, -1)
        of_reals = rfft(r, 1)
        reals = irfft(half, 1, {})
        output forward
        output back
        output of_reals
        output reals)",
                                       kLine, n, n, n / 2 + 1, n);
    const Arrays inputs = {{"a", a}, {"r", r}, {"half", half}};
    const double scale = 1.0 / static_cast<double>(n);
    for (const Arrays& got :
         {run_on(world, text, inputs), reference(Fusion::parse(text), inputs)}) {
      expect_near(got.at("forward"), direct_transform(a, -1, DType::C128, n, 1), 1e-10);
      expect_near(got.at("back"), direct_transform(a, 1, DType::C128, n, scale), 1e-10);
      expect_near(got.at("of_reals"), direct_transform(r, -1, DType::C128, n / 2 + 1, 1), 1e-10);
      expect_near(got.at("reals"), direct_transform(mirrored, 1, DType::F64, n, scale), 1e-10);
    }
  }
}

MESHFUSE_TEST(Fourier, RoundTripsWithAnUnevenHalf) {
  const Fusion fusion = Fusion::parse(grid_for(world) + R"(input a: f32[40, 36, 32] on m[x, y, _]
      spectrum = fft(fft(rfft(a, 2), 1), 0)
      b = irfft(ifft(ifft(spectrum, 0), 1), 2, 32)
      output b on m[x, y, _])");
  const Plan plan = Program(fusion, world).prepare();
  const Tensors inputs = testing::seeded_inputs(world, plan);
  testing::expect_close(plan.run(inputs).at("b"), unshard(inputs.at("a")), {0, 2e-5});
}

MESHFUSE_TEST(Fourier, TakesAnyLayoutsAndNeighbours) {
  Dice dice(8);
  for (int round = 0; round < 25; ++round) {
    Shape shape(dice.between(1, 4));
    for (int64_t& size : shape) size = dice.between(1, 7);
    const Mesh mesh = dice.mesh("m", world.size());
    Layout given = dice.layout(mesh, shape);
    if (dice.one_in(3)) given.halo = std::vector<Size>(shape.size(), 1);
    Fusion fusion;
    Value value =
        fusion.input("a", dice.pick<DType>({DType::F32, DType::F64, DType::C64, DType::I32}),
                     {shape.begin(), shape.end()}, given);
    for (int step = dice.between(1, 4); step > 0; --step) {
      const int dim = dice.between(0, static_cast<int>(shape.size()) - 1);
      const bool is_complex = value.type() == DType::C64 || value.type() == DType::C128;
      switch (dice.between(0, 4)) {
        case 0: value = fft(value, dim); break;
        case 1: value = ifft(value, dim); break;
        case 2:
          value = is_complex ? irfft(value, dim, dice.between(1, 8)) : rfft(value, dim);
          break;
        case 3: value = ifft(transpose(value, dim, 0) * 2, dim); break;
        default: fusion.output(formatted("at{}", step), value = fft(value, dim));
      }
    }
    for (size_t dim = 0; dim < shape.size(); ++dim) shape[dim] = value.shape()[dim].value();
    fusion.output("b", value, dice.one_in(2) ? dice.layout(mesh, shape) : Layout());
    run_counted(world, fusion.to_string());
  }
}

MESHFUSE_TEST(Fourier, ToRealsLeavesItsOperandAlone) {
  for (const int n : {1, 4})
    checked(world, formatted("input a: c64[{}, 4] on m[x, _]\nb = fft(a, 1) on m[_, x]\nc = "
                             "irfft(b, 0, {})\noutput b\noutput c",
                             n / 2 + 1, n));
}

TEST(Fourier, AProductOfFieldsTravelsWithThem) {
  const Explanation plan = explain_text(R"(mesh m = (x: 2, y: 4)
      input u: f32[256, 256, 256] on m[x, y, _]
      a = fft(fft(rfft(u, 2), 1), 0)
      b = fft(fft(rfft(u * u, 2), 1), 0)
      output a
      output b)",
                                        8);
  EXPECT_EQ(count_of(plan, "collective"), 2);
}

MESHFUSE_TEST(Fourier, HasGradients) {
  // By Parseval's theorem the loss is 8 * sum(a * a), and the round trip changes nothing.
  const Arrays got = run_on(world, kLine + R"(input a: f64[3, 8] on m[_, x]
      s = fft(irfft(rfft(real(ifft(fft(a, 0), 0)), 1), 1, 8), 1)
      g = grad(sum(real(s * conj(s)), [0, 1]), a) / 16
      output g)",
                            {{"a", iota_array(DType::F64, {3, 8})}});
  expect_near(got.at("g"), iota_array(DType::F64, {3, 8}), 1e-10);
}

TEST(Fourier, FindsPencilsInAnyOrderOfDimensions) {
  for (const std::string_view split : {"x, y, _", "_, x, y", "y, _, x", "x*y, _, _", "_, x*y, _"}) {
    std::vector<int> dims = {0, 1, 2};
    do {
      const Explanation plan =
          explain_text(formatted("mesh m = (x: 2, y: 4)\ninput a: f32[64, 64, 64] on m[{}]\nb = "
                                 "fft(a, {})\nc = fft(b, {})\n"
                                 "d = fft(c, {})\noutput d",
                                 split, dims[0], dims[1], dims[2]),
                       8);
      EXPECT_EQ(collective_names(plan),
                split.find('*') == split.npos ? "all_to_all all_to_all" : "all_to_all")
          << split << " by " << bracketed(dims);
    } while (std::ranges::next_permutation(dims).found);
  }
}

TEST(Fourier, FactorsAndFieldsCostNoStep) {
  const Fusion fusion = Fusion::parse(R"(mesh m = (x: 2, y: 4)
      input u: c64[256, 256, 256] on m[_, x, y]
      input v: c64[256, 256, 256] on m[_, x, y]
      k = complex(0, iota([256, 1], 0, f32))
      du = ifft(ifft(ifft(u, 0) * k, 1) * 0.5, 2)
      dv = ifft(ifft(ifft(v, 0) * k, 1) * 0.5, 2)
      output du
      output dv)");
  // Each move of each field is one kernel on `peer`, and otherwise two.
  for (const auto& [transport, kernels] : {std::pair("peer", 4), std::pair("nccl", 8)}) {
    const Explanation plan = explain(fusion, {.transport = transport});
    EXPECT_EQ(collective_names(plan), "all_to_all all_to_all") << transport;
    EXPECT_EQ(count_of(plan, "library"), 6);
    EXPECT_LE(count_of(plan, "kernel"), kernels) << plan.to_string();
  }
  EXPECT_EQ(step_names(explain_text("input a: f32[64, 64, 64]\nb = fft(fft(rfft(a, 2), 1), 0)\n"
                                    "c = irfft(ifft(ifft(b * 2, 0), 1), 2, 64)\noutput c")),
            "rfft fft fft pointwise ifft ifft irfft");
}

TEST(Fourier, RefusesWhatHasNoTransform) {
  const auto error = [](const std::string& call) {
    return error_of([&] { Fusion::parse("input a: c64[4, 0]\nb = " + call); });
  };
  EXPECT_THAT(error("rfft(a, 0)"), HasSubstr("rfft: not defined for c64"));
  EXPECT_THAT(error("fft(a, 1)"),
              HasSubstr("fft: the length along dimension 1 of [4, 0] must be at least 1"));
  EXPECT_THAT(error("irfft(a, 0, -2)"), HasSubstr("must be at least 1, not -2"));
  EXPECT_THAT(error("ifft(a, 2)"), HasSubstr("ifft: dimension 2 is out of range"));
}

}  // namespace
}  // namespace meshfuse
