// Each op's rule against central differences of the reference, in f64.
#include "ir/graph.h"
#include "scalar/scalar_ops.h"
#include "support/programs.h"

namespace meshfuse {
namespace {

const std::string kInputs = R"(
    input a: f64[3, 4]
    input b: f64[3, 4]
    input row: f64[4]
    input one: f64[]
    input cube: f64[2, 4, 3]
    input long: f64[70]
    input q: f64[2, 4, 3, 2]
    input k: f64[2, 2, 5, 2]
    input v: f64[2, 2, 5, 3]
    ids = iota([3, 2], 0, i32) - iota([3, 2], 1, i32)
    lengths = iota([2], 0, i32) * 3 + 2
)";

// The loss weighs each element of `y` differently.
void expect_differences(const std::string& y, const std::string& inputs = kInputs,
                        const Sizes& sizes = {}) {
  SCOPED_TRACE(y);
  const Fusion fusion = Fusion::parse(inputs + "y = " + y);
  const Value flat = reshape({fusion.graph(), fusion.graph()->size() - 1}, {-1});
  const Value loss = sum(flat * uniform(fusion, flat.shape(), 1, DType::F64), {0});
  Fusion both = fusion;
  both.output("loss", loss);
  const Fusion forward = Fusion::parse(both.to_string());
  Arrays values;
  Dice dice(5);
  for (const ValueId input : fusion.graph()->inputs) {
    const Value value(fusion.graph(), input);
    const std::string name = fusion.graph()->label(input);
    both.output("d_" + name, grad(loss, value));
    Shape shape;
    for (const Size& size : value.shape()) shape.push_back(size.bind(sizes).value());
    const Array& array = values.emplace(name, Array(DType::F64, shape)).first->second;
    for (int64_t i = 0; i < array.elements(); ++i)
      array.set(i, dice.between(300'000, 1'900'000) * 1e-6);
  }
  const Arrays gradients = reference(Fusion::parse(both.to_string()), values);
  double largest = 0;
  for (const auto& [name, array] : values) {
    for (int64_t i = 0; i < array.elements() && y.contains(name); ++i) {
      constexpr double kStep = 1e-7;
      const double held = array.get(i).real();
      array.set(i, held + kStep);
      const double above = reference(forward, values).at("loss").get(0).real();
      array.set(i, held - kStep);
      const double slope =
          (above - reference(forward, values).at("loss").get(0).real()) / (2 * kStep);
      array.set(i, held);
      ASSERT_NEAR(gradients.at("d_" + name).get(i).real(), slope, 1e-5 * (1 + std::abs(slope)))
          << name << " " << i;
      largest = std::max(largest, std::abs(slope));
    }
  }
  EXPECT_TRUE(largest > 0 || y.starts_with("floordiv") || y.starts_with("imag"));
}

TEST(Grad, HasARuleForEveryElementwiseOp) {
  for (const ScalarOp& op : scalar_ops()) {
    const std::string operands = op.arity == 1 ? "(a)" : "(a, row)";
    if (op.rule == TypeRule::Comparison || op.name.starts_with("<")) continue;
    if (op.real.evaluate != nullptr) expect_differences(std::string(op.name) + operands);
    if (op.complex.evaluate != nullptr && op.rule != TypeRule::MakeComplex) {
      expect_differences(formatted("real(complex(a, 2) * {}(complex(a, b){}))", op.name,
                                   op.arity == 1 ? "" : ", complex(row, one)"));
    }
  }
}

TEST(Grad, FollowsElementsThatMove) {
  for (const char* y : {"where(gt(a, b), a, row)",
                        "broadcast_to(row, [2, 3, 4])",
                        "cast(a, f64) * one",
                        "permute(cube, [2, 0, 1])",
                        "transpose(reshape(a, [2, 6]), 0, 1)",
                        "slice(a, 1, 1, 3)",
                        "slice(long, 0, 3, 60, 7)",
                        "slice(long, 0, -2, 5, -4)",
                        "pad(a, 0, 2, -1, one)",
                        "cat([a, b, a], 1)",
                        "flip(a, 0)",
                        "roll(a, 1, -5)",
                        "index_select(cube, 1, ids)",
                        "index_select(a, 1, -1)",
                        "gather(a, 1, ids)",
                        "gather(row, 0, iota([70], 0, i32) % 3)",
                        "gather(reshape(row, [1, 4]), 1, ids)",
                        "index_add(row, 0, ids, slice(a, 1, 0, 2))",
                        "index_put(a, [ids], row)",
                        "index_put(cube, [ids % 2, ids], one)",
                        "update_slice(a, slice(b, 1, 0, 2), 1, -3)",
                        "topk(a, 1, 2)"})
    expect_differences(y);
}

TEST(Grad, GoesThroughReductions) {
  for (const char* y :
       {"sum(cube, [0, 2])", "mean(a, [1], true)", "prod(a, [0])",
        "prod(a - slice(a, 0, 0, 1) * eq(iota([4], 0, i32), 1), [1])", "max(cube, [1])",
        "min(a, [0, 1])", "var(cube, [1], false, 1)", "softmax(a, 0)", "log_softmax(a, 1)",
        "cross_entropy(transpose(cube, 0, 1), slice(cat([ids, ids], 0), 0, 0, 4))", "cumsum(a, 1)",
        "cumsum(a, 0, true)", "rms_norm(a, row, one)", "layer_norm(a, row, b, 0.1)",
        "gelu(a) + gelu(b, true) + silu(a)", "dropout(a, 0.5, 3)",
        "grad(sum(sin(a * b), [0, 1]), a)"})
    expect_differences(y);
}

TEST(Grad, GoesThroughLibraries) {
  for (const char* y :
       {"matmul(a, cube)", "matmul(cube, a)", "matmul(a, row)",
        "linear(transpose(cube, 1, 2), a, slice(row, 0, 0, 3))", "attention(q, k, v)",
        "attention(q, k, v, true, one)", "attention(q, k, v, true, lengths=lengths)"})
    expect_differences(y);
}

TEST(Grad, SumsOverANameThatTurnsOutToBeBroadcast) {
  const Fusion empty =
      Fusion::parse("input a: f32[S]\ninput b: f32[T]\nd = grad(sum(a * b, [0]), a)\noutput d");
  EXPECT_THAT(elements_of(reference(empty, {{"a", iota_array(DType::F32, {1})},
                                            {"b", iota_array(DType::F32, {0})}})
                              .at("d")),
              ElementsAre(0));
  for (const int64_t size : {1, 3})
    expect_differences("a * b", "input a: f64[S]\ninput b: f64[T]\n", {{"S", size}, {"T", 3}});
}

TEST(Grad, IsZeroWhereARuleWouldDivideByZero) {
  for (const std::string loss : {"grad(abs(z), z)", "dropout(z, 1, 3)", "pow(z, 0)"}) {
    const Fusion fusion = Fusion::parse("input z: f32[]\nd = grad(" + loss + ", z)\noutput d");
    EXPECT_THAT(elements_of(reference(fusion, {{"z", iota_array(DType::F32, {})}}).at("d")),
                ElementsAre(0))
        << loss;
  }
}

TEST(Grad, ReportsBadIdsThatNoForwardOpReads) {
  for (const int count : {2, 65}) {
    const Fusion fusion =
        Fusion::parse(formatted("input a: f32[2, 9]\nids = full([2, {}], 9, i32)\n"
                                "d = grad(sum(gather(a, 1, ids), [0, 1]), a)\noutput d",
                                count));
    EXPECT_THAT(error_of([&] { reference(fusion, {{"a", iota_array(DType::F32, {2, 9})}}); }),
                HasSubstr("id 9 is out of range"));
  }
}

TEST(Grad, ConjugatesAsPyTorchDoes) {
  const Array z(DType::C128, {});
  z.set(0, {3, 4});
  const Fusion fusion = Fusion::parse("input z: c128[]\nd = grad(abs(z), z)\noutput d");
  EXPECT_NEAR(std::abs(reference(fusion, {{"z", z}}).at("d").get(0) - std::complex(0.6, 0.8)), 0,
              1e-15);
}

TEST(Grad, RefusesWhatHasNone) {
  const auto error = [](const std::string& call) {
    return error_of([&] { Fusion::parse(kInputs + "d = " + call); });
  };
  EXPECT_THAT(error("grad(a, a)"),
              HasSubstr("grad: the loss must be one real floating-point number, not f64[3, 4]"));
  EXPECT_THAT(error("grad(one, ids)"), HasSubstr("grad: ids is i32, which has no gradient"));
}

}  // namespace
}  // namespace meshfuse
