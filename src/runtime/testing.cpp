#include "meshfuse/testing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>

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

}  // namespace meshfuse::testing
