#include "support/programs.h"

namespace meshfuse {
namespace {

TEST(Text, ReadsBackWhatItPrints) {
  const std::string text = R"(mesh m = (y: 2, x: *)
mesh pair = (x: 2) ranks [3, 1]
input a: bf16[N, (2 * M) + 1] on m[y:cyclic(2)*x:balanced, _] order(1, 0) halo(0, 2) padding(0, 1)
input b: f32[4, 1] on pair[x:sizes(4, 0), _] strides(2, 1) offset(1)
t0 = transpose(a, 0, -1)
t1 = mul(t0, 0.5)
t2 = where(true, t1, -inf)
c = cast(t2, f64) on m[_, x]
schedule c: split(1, x, outer), parallelize(1, DIDx), reorder([1, 0, 2]), set_allocation([]), cut()
d = add(b, size(N // 2))
output c
output d on m[_, _] order(1, 0)
)";
  EXPECT_EQ(Fusion::parse(text).to_string(), text);
}

TEST(Text, KeepsTheMeaningOfReassignedNames) {
  const Fusion fusion =
      Fusion::parse("input x: i32[1]\nt0 = x + 1\nx = t0 * 2\nx = x + t0\noutput x");
  for (const Fusion& form : {fusion, Fusion::parse(fusion.to_string())}) {
    EXPECT_EQ(reference(form, {{"x", iota_array(DType::I32, {1})}}).at("x").get(0), 3.0);
  }
}

TEST(Text, TakesFilesAsPeopleSaveThem) {
  const std::string clean =
      Fusion::parse(
          "input a: f32[2, 1000]\nb = permute(a, [1, 0])\nc = where(true, b, 1)\noutput c\n")
          .to_string();
  EXPECT_EQ(Fusion::parse("\xEF\xBB\xBF# caf\xC3\xA9\r\n\r\n\tinput a :float32[ 2, 1_000, ]\r\nb = "
                          "permute(\r\n  a,  # why\r\n  dims=(1, 0),\r\n)\r\n"
                          "c=where(True,b,1)\routput c")
                .to_string(),
            clean);
}

TEST(Text, PrintsWholeRealsAsReals) {
  EXPECT_THAT(Fusion::parse("input a: i32[2]\nb = a * 1e4\noutput b").to_string(),
              HasSubstr("mul(a, 10000.0)"));
}

TEST(Text, RaisesIntegersToNegativePowersAsPythonDoes) {
  const Fusion fusion = Fusion::parse("b = full([1], 2**-3 + N**-1 + 2**3, f64)\noutput b");
  EXPECT_EQ(reference(fusion, {}, {{"N", 4}}).at("b").get(0), 8.375);
}

TEST(Text, AsksForASizeThatAShapeDoesNotSettle) {
  const Fusion fusion = Fusion::parse("input a: f32[H // 2]\noutput a");
  EXPECT_THAT(error_of([&] { reference(fusion, {{"a", Array(DType::F32, {32})}}); }),
              HasSubstr("input a: its shape [32] does not settle H in H // 2, so set it"));
}

TEST(Text, RefusesWhatIsPastItsLimits) {
  const auto error = [](std::string_view line, int count) {
    std::string text = "input a: f32[4]\nb = a\n";
    for (int i = 0; i < count; ++i) text += std::vformat(line, std::make_format_args(i));
    return error_of([&] { Fusion::parse(text); });
  };
  EXPECT_THAT(error("b = gelu(b)\n", 40000), HasSubstr("more than the limit of 250000 ops"));
  EXPECT_THAT(error("mesh m{} = (x: 1)\n", 1025), HasSubstr("limit of 1024 meshes"));
  EXPECT_THAT(error("schedule b: reorder([0])\n", 257), HasSubstr("limit of 256 steps"));
  EXPECT_THAT(error("a a a a a a a a a\n", 400001), HasSubstr("limit of 4000000 tokens"));
  EXPECT_THAT(error("a ", 20001), HasSubstr("limit of 20000 tokens"));
  EXPECT_THAT(error("# " + std::string(1 << 20, 'x'), 16), HasSubstr("limit of 16777216 bytes"));
  EXPECT_THAT(error_of([] { explain_text(kLine + "input a: f32[4]\noutput a", (1 << 20) + 1); }),
              HasSubstr("from 1 to 1048576"));
}

TEST(Text, NamesStayOutOfKernels) {
  EXPECT_THAT(error_of([] { Fusion().input("a*/ }", DType::F32, {4}); }),
              HasSubstr("cannot name an input"));
  const Explanation plan =
      explain(Fusion::parse("input __syncthreads_own: f32[4]\ninput float: i64[2]\n"
                            "asm_own = index_select(__syncthreads_own, 0, float)\noutput asm_own",
                            "*/ #error_own \""));
  EXPECT_THAT(plan.steps.at(0).cuda, Not(HasSubstr("_own")));
}

TEST(Text, GivesTheLineColumnAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"b = tranpose(a, 0, 1)", "3:5: unknown op 'tranpose'; did you mean 'transpose'?"},
      {"b = a + aa", "3:9: unknown name 'aa'; did you mean 'a'?"},
      {"b = transpose(a, 0, 2)", "3:5: transpose: dimension 2 is out of range for shape [4, N]"},
      {"b = permute(a, [0, 0])",
       "3:5: permute: [0, 0] must list each dimension of shape [4, N] once"},
      {"b = transpose(a, 0)", "3:5: transpose(a, i, j) is missing j"},
      {"b = exp(a, a)", "3:12: too many arguments for exp(a)"},
      {"b = bitwise_and(a, 1)", "3:5: bitwise_and: not defined for f32"},
      {"b = a + transpose(a, 0, 1)", "3:7: add: shapes [4, 6] and [6, 4] do not broadcast"},
      {"b = (a + 1", "3:5: this '(' is never closed"},
      {"b = a $ 1", "3:7: unexpected character '$'"},
      {"b = a on m[x, x]", "3:7: layout m[x, x] uses mesh axis x twice"},
      {"b = a on m[x]", "3:7: layout m[x] has 1 entries for a tensor of 2 dimensions"},
      {"b = a on m[z, _]", "3:12: mesh m = (x: 2) has no axis z"},
      {"b = a on m[x:sizes(1, 2), _]",
       "3:1: x:sizes(1, 2) adds up to 3, but has 4 elements to divide"},
      {"b = a order(0, 0)", "3:7: order(0, 0) must list each dimension once"},
      {"mesh n = (y: 1, y: 2)", "3:6: mesh n: axis y is repeated"},
      {"b = a * K", "3:7: size K has no value"},
      {"b = a * 2**64", "3:10: an integer's exponent may be at most 62, not 64"},
      {"input b: f33[1]", "3:10: unknown type 'f33'"},
      {"input b: f32[N / 2]", "3:16: an integer divides with //"},
      {"input b: f32[N - 7]", "3:7: input b: shape [-1] has a negative size"},
      {"input b: f32[4294967296, 4294967296]",
       "3:7: input b: shape [4294967296, 4294967296] has more than the limit"},
      {"mesh n = (x: 2) ranks [1, 1]", "3:6: mesh n: rank 1 is repeated"},
      {"b = " + std::string(300, '-') + "a", "3:205: nested deeper than the limit of 200"}};
  for (const auto& [line, message] : cases) {
    const std::string text =
        "mesh m = (x: 2)\ninput a: f32[4, N] on m[x, _]\n" + line + "\noutput b\n";
    EXPECT_THAT(error_of([&] { explain(Fusion::parse(text, "p.mf"), {2, 0, {{"N", 6}}}); }),
                HasSubstr("p.mf:" + message));
  }
}

}  // namespace
}  // namespace meshfuse
