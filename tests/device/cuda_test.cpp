// Generated kernels compile for each supported architecture. No GPU is needed.
#include "base/dtype_traits.h"
#include "base/host.h"
#include "device/cuda/compiler.h"
#include "runtime/driver.h"
#include "scalar/scalar_ops.h"
#include "support/programs.h"

namespace meshfuse {
namespace {

void expect_compiles([[maybe_unused]] const std::vector<std::string>& programs) {
#if MESHFUSE_HAS_CUDA
  constexpr GpuProperties kA100 = {108, 163 * 1024, 164 * 1024, 2048, 1};
  parallel_for(std::ssize(programs), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      for (const int architecture : {80, 90, 100}) {
        const GpuProperties gpu = architecture == 80 ? kA100 : GpuProperties();
        const Fusion fusion = Fusion::parse(programs[i]);
        const int ranks = explain(fusion).ranks;
        // Each architecture gets another way to exchange.
        Machine machine = {ranks, gpu};
        if (architecture != 100)
          machine.islands = {std::vector<int>(ranks), sequence(ranks),
                             architecture == 80 ? 1 : ranks};
        const SharedPlan shared = plan_shared(*fusion.graph(), {}, machine);
        for (const auto& step : plan_rank(shared, 0, default_views(shared, 0)).steps) {
          const auto* kernel = std::get_if<KernelStep>(&step);
          if (kernel == nullptr) continue;
          EXPECT_EQ(error_of([&] { compile_cuda(kernel->description.cuda, architecture); }),
                    "no error")
              << programs[i];
        }
      }
    }
  });
#else
  GTEST_SKIP() << "built without CUDA";
#endif
}

TEST(Nvrtc, CompilesTransposesAndExchanges) {
  std::vector<std::string> programs = {
      permutation_program("f32", {2, 7, 102400, 4, 9}, {4, 3, 2, 1, 0}),
      permutation_program("u8", {65601, 65603}, {1, 0})};
  for (const char* type : {"i8", "bf16", "f32", "c64", "c128"}) {
    programs.push_back(permutation_program(type, {4096, 4096}, {1, 0}));
    programs.push_back(formatted(
        "mesh m = (x: 3)\ninput a: {}[301, 203] on m[x, _] offset(1)\nb = transpose(a, 0, 1)\n"
        "output b on m[x:cyclic(7), _]",
        type));
  }
  expect_compiles(programs);
}

TEST(Nvrtc, CompilesViewsLookupsAndHandSchedules) {
  std::string rolls = "input b: f32[60, 77]\n";
  for (int round = 0; round < 60; ++round) rolls += "b = flip(roll(b, 0, 7), 0)\n";
  std::vector<std::string> programs = {
      rolls, "input a: bf16[99, 999]\ninput c: bf16[999]\nscalar s: c64\nb = gelu(a + c) * s",
      R"(input a: i8[50, 4096]
         input i: i32[9]
         b = cat([index_select(a, 0, i), pad(flip(a, 1), 0, 1, 1)], 0))",
      R"(input a: f16[4096]
         b = cast(slice(a, 0, 0, 4096, 2), f64) + normal([2048], 1, f64) * iota([2048], 0, f32))",
      "input a: f32[1024]\nb = a + 1\nschedule b: split(0, 4), parallelize(1, vector)"};
  for (std::string& program : programs) program += "\noutput b";
  expect_compiles(programs);
}

TEST(Nvrtc, CompilesReductions) {
  std::vector<std::string> programs;
  for (const char* statements :
       {"input a: bf16[64, 50257]\nb = softmax(a, 1)", "input a: c128[3000, 7]\nb = prod(a, [0])",
        "input a: f64[2, 3000000]\nb = var(a, [1]) + argmin(a, 1)",
        "input a: bf16[9000, 1001]\nb = argmax(a, 1)\nc = sum(a, [0])\noutput c",
        "input a: i8[900, 900]\nb = a - max(a, [1], true) + sum(a, [0])",
        "input a: f16[900, 8]\ninput i: i32[900]\nb = segment_sum(a, 0, i, 20)"})
    programs.push_back(std::string(statements) + "\noutput b");
  expect_compiles(programs);
}

TEST(Nvrtc, CompilesKernelsThatMeetAndUpdate) {
  std::vector<std::string> programs;
  for (const char* statements :
       {"input a: bf16[8, 4096] on m[_, _] partial(x)\nb = rms_norm(a, 1, 1e-5)",
        "input a: f32[4096, 4096] on m[x, _]\nb = transpose(a, 0, 1) on m[x, _]",
        "input a: c64[64, 8] on m[x, _]\ninput i: i32[9]\nb = index_select(a, 0, i)",
        "input a: f16[64, 8] on m[x, _]\ninput i: i32[9000]\nb = index_put(a, [i], 1)"})
    programs.push_back(formatted("mesh m = (x: 4)\n{}\noutput b", statements));
  expect_compiles(programs);
}

TEST(Nvrtc, CompilesEveryOpAndCast) {
  std::vector<std::string> programs;
  for (const DTypeTraits& type : kDTypes) {
    Fusion fusion;
    const Value a = fusion.input("a", type.type, {});
    for (const DTypeTraits& to : kDTypes)
      fusion.output("as_" + std::string(to.name), cast(a, to.type));
    for (const ScalarOp& op : scalar_ops()) {
      if (op.name.starts_with("<")) continue;
      error_of([&] {
        fusion.output(std::string(op.name),
                      elementwise(op.name, std::vector<Operand>(op.arity, a)));
      });
    }
    fusion.output("chosen", where(ne(a, 0), a, 1));
    programs.push_back(fusion.to_string());
  }
  expect_compiles(programs);
}

}  // namespace
}  // namespace meshfuse
