// Ops that are written out as other ops when they are called.
#include <cmath>
#include <numbers>

#include "ir/ops/family.h"

namespace meshfuse {
namespace {

Value expand_full(const GraphPointer& graph, const Op& /*op*/, const Arguments& arguments) {
  const Value value = as_value(graph, arguments.tensors[0]);
  check_fill(value.shape());
  return broadcast_to(cast(value, arguments.type), arguments.integers[0]);
}

// `count` tensors of random words. An element's words lie next to each other in the stream.
std::vector<Value> random_words(const GraphPointer& graph, const Arguments& arguments, int count) {
  MF_USER_CHECK(category_of(arguments.type) == Category::Real,
                "the type must be a real floating-point one, not {}", name_of(arguments.type));
  const std::vector<Size>& shape = arguments.integers[0];
  const Value stream =
      apply(graph, find_op("random_bits"), {arguments.tensors, {{elements_of(shape), count}}});
  return mapped(sequence(count),
                [&](int word) { return reshape(slice(stream, 1, word, word + 1), shape); });
}

// In [0, 1), from as many bits as `type` holds exactly. f64 takes two words.
Value fraction(const Value* words, DType type) {
  const int bits = traits(type).fraction_bits + 1;
  const auto low_bits = [](const Value& word, int count) {
    return bitwise_and(word, (1 << count) - 1);
  };
  if (type != DType::F64)
    return cast(low_bits(words[0], bits), DType::F32) * std::ldexp(1.0, -bits);
  return cast(low_bits(words[0], 27), type) * 0x1p-27 +
         cast(low_bits(words[1], 26), type) * 0x1p-53;
}

Value expand_uniform(const GraphPointer& graph, const Op& /*op*/, const Arguments& arguments) {
  const DType type = arguments.type;
  return cast(fraction(random_words(graph, arguments, type == DType::F64 ? 2 : 1).data(), type),
              type);
}

// By the Box-Muller transform.
Value expand_normal(const GraphPointer& graph, const Op& /*op*/, const Arguments& arguments) {
  const DType wide = arithmetic_type(arguments.type);
  const int each = wide == DType::F64 ? 2 : 1;
  const std::vector<Value> words = random_words(graph, arguments, 2 * each);
  const Value radius = sqrt(-2 * log(1 - fraction(words.data(), wide)));
  return cast(radius * cos(2 * std::numbers::pi * fraction(&words[each], wide)), arguments.type);
}

Value expand_gelu(const GraphPointer& graph, const Op& /*op*/, const Arguments& arguments) {
  const bool approximate = checked_flag("approximate", arguments.integers[0][0]);
  return widely(real_value(graph, arguments.tensors[0]), [&](const Value& x) {
    if (!approximate) return x * (0.5 + 0.5 * erf(x * (1 / std::numbers::sqrt2)));
    // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
    const double scale = 2 * std::sqrt(2 / std::numbers::pi);
    return x * sigmoid(x * (scale + scale * 0.044715 * (x * x)));
  });
}

Value expand_silu(const GraphPointer& graph, const Op& /*op*/, const Arguments& arguments) {
  return widely(real_value(graph, arguments.tensors[0]),
                [](const Value& x) { return x * sigmoid(x); });
}

// An operand that adjusts `x`, in its type. It may not give the result another shape.
Value beside(const Value& x, std::string_view name, const Operand& operand) {
  const Value value = real_value(x.graph(), operand);
  MF_USER_CHECK(broadcasts_to(value.shape(), x.shape()),
                "{} has shape {}, which does not broadcast to {}", name, bracketed(value.shape()),
                bracketed(x.shape()));
  return as_type(value, x.type());
}

Value expand_rms_norm(const GraphPointer& graph, const Op& /*op*/, const Arguments& arguments) {
  const std::vector<Operand>& given = arguments.tensors;
  return widely(real_value(graph, given[0]), [&](const Value& x) {
    const Value scale = rsqrt(mean(x * x, {-1}, true) + beside(x, "eps", given[2]));
    const Value scaled = x * scale;
    return scaled * beside(x, "w", given[1]);
  });
}

Value expand_layer_norm(const GraphPointer& graph, const Op& /*op*/, const Arguments& arguments) {
  const std::vector<Operand>& given = arguments.tensors;
  return widely(real_value(graph, given[0]), [&](const Value& x) {
    const Value eps = beside(x, "eps", given[3]);
    const Value scale = rsqrt(var(x, {-1}, true) + eps);
    const Value normalized = (x - mean(x, {-1}, true)) * scale;
    const Value scaled = normalized * beside(x, "w", given[1]);
    return scaled + beside(x, "b", given[2]);
  });
}

Value expand_dropout(const GraphPointer& graph, const Op& /*op*/, const Arguments& arguments) {
  const Value given = real_value(graph, arguments.tensors[1]);
  if (const Node& p = (*graph)[given.id()];
      p.op->kind == OpKind::Literal && (p.integers.empty() || p.integers[0][0].known())) {
    const double chance = as_complex(literal_value(p)).real();
    MF_USER_CHECK(chance >= 0 && chance <= 1, "p must be from 0 to 1, not {}", chance);
  }
  return widely(real_value(graph, arguments.tensors[0]), [&](const Value& x) {
    const Value p = beside(x, "p", given);
    const Value scaled = x * (1 / where(lt(p, 1), 1 - p, 1));
    const Value drawn =
        apply(graph, find_op("uniform"), {{arguments.tensors[2]}, {x.shape()}, DType::F32});
    return where(ge(drawn, p), scaled, 0);
  });
}

}  // namespace

std::vector<Op> composite_ops() {
  using enum Parameter::Kind;
  const Parameter shape = {"shape", Integers};
  const Parameter type = {"type", Type};
  return {composite("full", {shape, {"value"}, type}, expand_full),
          composite("uniform", {shape, {"seed"}, type}, expand_uniform),
          composite("normal", {shape, {"seed"}, type}, expand_normal),
          composite("gelu", {{"a"}, {"approximate", Integer, 0}}, expand_gelu),
          composite("silu", {{"a"}}, expand_silu),
          composite("rms_norm", {{"a"}, {"w"}, {"eps"}}, expand_rms_norm),
          composite("layer_norm", {{"a"}, {"w"}, {"b"}, {"eps"}}, expand_layer_norm),
          composite("dropout", {{"a"}, {"p"}, {"seed"}}, expand_dropout)};
}

}  // namespace meshfuse
