#include "meshfuse/testing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numbers>

#include "base/integer.h"
#include "base/text.h"
#include "ir/ops/op.h"

namespace meshfuse::testing {
namespace {

bool is_close(double actual, double expected, double allowed) {
  return actual == expected || (std::isnan(actual) && std::isnan(expected)) ||
         (std::isfinite(expected) && std::abs(actual - expected) <= allowed);
}

bool matches(DType type, const std::byte* actual, const std::byte* expected,
             const Tolerance& tolerance) {
  if (std::memcmp(actual, expected, size_of(type)) == 0) return true;
  if (tolerance.bitwise || !is_floating(type)) return false;
  const Complex got = as_complex(read_number(type, actual));
  const Complex wanted = as_complex(read_number(type, expected));
  const double allowed = tolerance.absolute + tolerance.relative * std::abs(wanted);
  return is_close(got.real(), wanted.real(), allowed) &&
         is_close(got.imag(), wanted.imag(), allowed);
}

void compare_share(const Tensor& actual, const Array& expected, const Tolerance& tolerance) {
  const DType type = actual.type();
  if (type != expected.type() || actual.shape() != expected.shape()) {
    throw Error(fmt::format("it is {}{}, but {}{} is expected", name_of(type),
                            bracketed(actual.shape()), name_of(expected.type()),
                            bracketed(expected.shape())));
  }
  const int size = size_of(type);
  std::mutex mutex;
  int64_t wrong = 0;
  int64_t first = expected.elements();
  Number found;
  actual.read([&](int64_t position, int64_t count, std::byte* elements) {
    const std::byte* wanted = expected.data() + position * size;
    if (std::memcmp(elements, wanted, count * size) == 0) return;
    for (int64_t i = 0; i < count; ++i) {
      if (matches(type, elements + i * size, wanted + i * size, tolerance)) continue;
      const std::lock_guard guard(mutex);
      ++wrong;
      if (position + i >= first) continue;
      first = position + i;
      found = read_number(type, elements + i * size);
    }
  });
  if (wrong == 0) return;
  throw Error(
      fmt::format("global index {} on rank {} is {}, but {} is expected{}; {} of that rank's {} "
                  "elements differ",
                  bracketed(unravel<int64_t>(first, expected.shape())), actual.world().rank(),
                  to_string(found), to_string(read_number(type, expected.data() + first * size)),
                  tolerance.bitwise ? ", bit for bit" : "", wrong, actual.local_elements()));
}

void expect_named(const std::string& what, const Tensor& actual, const Array& expected,
                  const Tolerance& tolerance) {
  try {
    expect_close(actual, expected, tolerance);
  } catch (const Error& error) {
    throw Error(what + ": " + error.what());
  }
}

// For each value, the relative error that rounding on the way to it may cause.
std::vector<double> rounding_errors(const Graph& graph) {
  std::vector<double> errors;
  for (const Node& node : graph.nodes) {
    double error = 0;
    for (const ValueId operand : node.operands) error = std::max(error, errors[operand]);
    const bool computes = node.op->kind == OpKind::Elementwise || node.op->kind == OpKind::Cast;
    if (computes && is_floating(node.type)) {
      // Math libraries differ in their last bits, which can tip a narrow type's rounding.
      error = std::max(
          error, std::ldexp(size_of(node.type) < 4 ? 2.0 : 64.0, -traits(node.type).fraction_bits));
    }
    errors.push_back(error);
  }
  return errors;
}

// Cancellation leaves errors in proportion to typical elements rather than to each.
double typical_magnitude(const Array& array) {
  constexpr int64_t kSamples = 1001;
  std::vector<double> magnitudes = {0};
  for (int64_t i = 0; i < array.elements(); i += ceil_div(array.elements(), kSamples)) {
    if (std::isfinite(std::abs(array.get(i)))) magnitudes.push_back(std::abs(array.get(i)));
  }
  std::sort(magnitudes.begin(), magnitudes.end());
  return magnitudes[magnitudes.size() * 3 / 4];
}

uint64_t scramble(uint64_t bits) {
  for (const uint64_t factor : {0x9E3779B97F4A7C15ULL, 0xD6E8FEB86659FD93ULL})
    bits = (bits ^ bits >> 32) * factor;
  return bits ^ bits >> 29;
}

// The bits of one real or integer element.
uint64_t draw(const DTypeTraits& type, int bits, uint64_t random) {
  if (type.category == Category::Boolean) return random & 1;
  if (type.category == Category::Integer) return random % 201 - (type.type == DType::U8 ? 0 : 100);
  const uint64_t bias = (uint64_t{1} << (bits - type.fraction_bits - 2)) - 1;
  const uint64_t fraction_and_exponent = random & ((uint64_t{4} << type.fraction_bits) - 1);
  return (random >> 63 << (bits - 1)) + ((bias - 2) << type.fraction_bits) + fraction_and_exponent;
}

}  // namespace

void expect_close(const Tensor& actual, const Array& expected, const Tolerance& tolerance) {
  actual.world().agree([&] { compare_share(actual, expected, tolerance); });
}

void expect_reference(const Fusion& fusion, const Sizes& sizes, const Tensors& inputs,
                      const Tensors& outputs, const Scalars& scalars) {
  Arrays globals;
  for (const auto& [name, tensor] : inputs) {
    const Array& global = globals.emplace(name, unshard(tensor)).first->second;
    if (tensor.world().size() > 1)
      expect_named("the replicas of input " + name + " differ", tensor, global, kSameBits);
  }
  const Arrays expected = reference(fusion, globals, sizes, scalars);
  const std::vector<double> errors = rounding_errors(*fusion.graph());
  for (const Output& output : fusion.graph()->outputs) {
    MF_USER_CHECK(outputs.contains(output.name), "output {} is missing", output.name);
    const Array& wanted = expected.at(output.name);
    const double error = errors[output.value];
    expect_named("output " + output.name, outputs.at(output.name), wanted,
                 error == 0 ? kSameBits : Tolerance{error, error * typical_magnitude(wanted)});
  }
}

Tensor seeded(const World& world, const TensorSpec& spec, const std::string& seed) {
  uint64_t key = 1;
  for (const char letter : seed) key = scramble(key + static_cast<unsigned char>(letter));
  const DTypeTraits& type = traits(spec.type);
  const int parts = type.category == Category::Complex ? 2 : 1;
  const int size = type.size / parts;
  // Steps that share no factor with the range visit every id before they repeat one.
  const uint64_t ids = type.category == Category::Integer
                           ? std::min<uint64_t>(spec.id_limit, uint64_t{1} << (8 * size - 1))
                           : 0;
  auto step = static_cast<uint64_t>(static_cast<double>(ids) / std::numbers::phi);
  while (ids > 0 && std::gcd(step, ids) != 1) ++step;
  Tensor tensor(world, spec);
  tensor.write([&](int64_t position, int64_t count, std::byte* elements) {
    for (int64_t i = 0; i < count * parts; ++i) {
      const uint64_t bits =
          ids > 0 ? static_cast<uint64_t>(
                        (key + static_cast<unsigned __int128>(position + i) * step) % ids)
                  : draw(type, 8 * size, scramble(key + position * parts + i));
      for (int byte = 0; byte < size; ++byte)
        elements[i * size + byte] = static_cast<std::byte>(bits >> (8 * byte));
    }
  });
  return tensor;
}

Tensors seeded_inputs(const World& world, const Plan& plan) {
  Tensors inputs;
  for (const auto& [name, spec] : plan.inputs()) inputs.emplace(name, seeded(world, spec, name));
  return inputs;
}

}  // namespace meshfuse::testing
