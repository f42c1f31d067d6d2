// Each op and cast, on the device, against the reference. The scalar tests hold that to known
// values.
#include <cmath>

#include "base/dtype_traits.h"
#include "multirank/rank_test.h"
#include "scalar/scalar_ops.h"

namespace meshfuse {
namespace {

const std::vector<double> kAwkward = {
    0,   -0.0,     1,         -1,    0.5,          -2.5,         3,     7,     -128,
    127, 255,      449,       465,   1e-3,         1.0 / 3,      6e-6,  65519, 65520,
    3e9, -3e9,     1e19,      -1e19, 0.0009765625, 0.0029296875, 61440, 31,    32,
    64,  HUGE_VAL, -HUGE_VAL, NAN};

void expect_as_reference(const World& world, const Fusion& fusion, const Arrays& inputs,
                         double relative) {
  Tensors tensors;
  Program program(fusion, world);
  for (const auto& [name, spec] : program.prepare().inputs())
    tensors.emplace(name, shard(inputs.at(name), spec.layout, world));
  const Arrays expected = reference(fusion, inputs);
  for (const auto& output : program(tensors)) {
    EXPECT_EQ(error_of([&] {
                testing::expect_close(output.second, expected.at(output.first),
                                      {relative, relative * 1e-6});
              }),
              "no error")
        << output.first << " of " << name_of(inputs.at("a").type());
  }
}

MESHFUSE_TEST(Elementwise, CastsBetweenAllTypes) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  for (const DTypeTraits& from : kDTypes) {
    const Array a(from.type, {std::ssize(kAwkward)});
    for (int64_t i = 0; i < a.elements(); ++i) a.set(i, {kAwkward[i], static_cast<double>(i % 2)});
    Fusion fusion;
    const Value input = fusion.input("a", from.type, {a.elements()});
    for (const DTypeTraits& to : kDTypes)
      fusion.output("as_" + std::string(to.name), cast(input, to.type));
    expect_as_reference(world, fusion, {{"a", a}}, 0);
  }
}

MESHFUSE_TEST(Elementwise, ComputesEveryOpOnEveryPair) {
  if (world.size() > 1) GTEST_SKIP() << "one rank is enough";
  for (const DType type : {DType::Bool, DType::U8, DType::I32, DType::I64, DType::BF16, DType::F32,
                           DType::F64, DType::C64}) {
    // Complex arithmetic does not promise C's treatment of infinities, or its range.
    const int64_t count = type == DType::C64 ? 8 : std::ssize(kAwkward);
    const Arrays inputs = {{"a", Array(type, {count, 1})}, {"b", Array(type, {count})}};
    for (int64_t i = 0; i < count; ++i) {
      inputs.at("a").set(i, {kAwkward[i], 1.5});
      inputs.at("b").set(i, {kAwkward[i], -0.25});
    }
    Fusion fusion;
    const std::vector<Operand> operands = {fusion.input("a", type, {count, 1}),
                                           fusion.input("b", type, {count})};
    for (const ScalarOp& op : scalar_ops()) {
      if (op.name.starts_with("<")) continue;
      const std::string error = error_of([&] {
        fusion.output(std::string(op.name),
                      elementwise(op.name, {operands.begin(), operands.begin() + op.arity}));
      });
      EXPECT_THAT(error, ::testing::AnyOf("no error", HasSubstr("not defined for"),
                                          HasSubstr("must be real")));
    }
    expect_as_reference(world, fusion, inputs,
                        type == DType::BF16  ? 0x1p-7
                        : type == DType::F64 ? 1e-14
                                             : 1e-6);
  }
}

// A form that ptxas 13.0 compiles wrongly unless it is kept from seeing it.
MESHFUSE_TEST(Elementwise, KeepsANegationInsideAChainOfMinima) {
  run_checked(world, R"(
      input a: i32[999]
      input b: i32[999]
      input c: i32[999]
      least = minimum(minimum(a, -b), c)
      most = where(gt(maximum(a, -b), c), maximum(a, -b), c)
      output least
      output most)");
}

MESHFUSE_TEST(Elementwise, TakesSizesAsGlobalNumbers) {
  const Fusion fusion = Fusion::parse(
      "mesh m = (x: *)\ninput a: i64[N] on m[x]\nb = a * x + size(a, 0) / 2\noutput b");
  Program program(fusion, world);
  for (const int64_t size : {10, 33}) {
    const Array expected(DType::F32, {size});
    for (int64_t i = 0; i < size; ++i)
      expected.set(i, static_cast<double>(i * world.size()) + static_cast<double>(size) / 2);
    const Tensor a =
        shard(iota_array(DType::I64, {size}), on(Mesh("m", {{"x", world.size()}}), "[x]"), world);
    testing::expect_close(program({{"a", a}}).at("b"), expected);
  }
}

MESHFUSE_TEST(Elementwise, IntegerDivisionIsDefinedForEveryDivisor) {
  const Arrays got = run_on(
      world, kLine + "input a: i32[3]\ninput b: i32[3]\nc = cat([a // b, a % b], 0)\noutput c",
      {{"a", array_of(DType::I32, {3}, {7, -7, INT32_MIN})},
       {"b", array_of(DType::I32, {3}, {0, 2, -1})}});
  EXPECT_THAT(elements_of(got.at("c")), ElementsAre(0, -4, INT32_MIN, 0, 1, 0));
}

}  // namespace
}  // namespace meshfuse
