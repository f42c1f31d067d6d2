#include "meshfuse/testing.h"

#include <cmath>
#include <cstring>
#include <mutex>

#include "base/integer.h"
#include "base/text.h"
#include "ir/layout.h"
#include "ir/ops/op.h"
#include "runtime/share.h"
#include "runtime/tolerance.h"

namespace meshfuse::testing {
namespace {

bool is_close(double actual, double expected, double allowed) {
  return actual == expected || (std::isnan(actual) && std::isnan(expected)) ||
         (std::isfinite(expected) && std::abs(actual - expected) <= allowed);
}

bool matches(DType type, const std::byte* actual, const std::byte* expected,
             const Tolerance& tolerance, double slack) {
  if (std::memcmp(actual, expected, size_of(type)) == 0) return true;
  if (slack == 0 && (tolerance.bitwise || !is_floating(type))) return false;
  const Complex got = as_complex(read_number(type, actual));
  const Complex wanted = as_complex(read_number(type, expected));
  const double allowed =
      slack + (is_floating(type) ? tolerance.absolute + tolerance.relative * std::abs(wanted) : 0);
  return is_close(got.real(), wanted.real(), allowed) &&
         is_close(got.imag(), wanted.imag(), allowed);
}

// `slack`, if there is one, says how much further each element may be off.
void compare_share(const Tensor& actual, const Array& expected, const Tolerance& tolerance,
                   const Array* slack) {
  const DType type = actual.type();
  if (type != expected.type() || actual.shape() != expected.shape()) {
    throw Error(formatted("it is {}{}, but {}{} is expected", name_of(type),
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
      if (matches(type, elements + i * size, wanted + i * size, tolerance,
                  slack == nullptr ? 0 : slack->get(position + i).real()))
        continue;
      const std::lock_guard guard(mutex);
      ++wrong;
      if (position + i >= first) continue;
      first = position + i;
      found = read_number(type, elements + i * size);
    }
  });
  if (wrong == 0) return;
  throw Error(
      formatted("global index {} on rank {} is {}, but {} is expected{}; {} of that rank's {} "
                "elements differ",
                bracketed(unravel<int64_t>(first, expected.shape())), actual.world().rank(),
                to_string(found), to_string(read_number(type, expected.data() + first * size)),
                tolerance.bitwise ? ", bit for bit" : "", wrong, actual.local_elements()));
}

void compare(const Tensor& actual, const Array& expected, const Tolerance& tolerance,
             const Array* slack) {
  const Tensor whole = without_addends(actual);
  actual.world().agree([&] { compare_share(whole, expected, tolerance, slack); });
}

void expect_named(const std::string& what, const Tensor& actual, const Array& expected,
                  const Tolerance& tolerance, const Array* slack = nullptr) {
  try {
    compare(actual, expected, tolerance, slack);
  } catch (const Error& error) {
    throw Error(what + ": " + error.what());
  }
}

Arrays whole_inputs(const Tensors& inputs) {
  Arrays globals;
  for (const auto& [name, tensor] : inputs) {
    const bool is_partial = !partial_axes(tensor.layout()).empty();
    const Tensor held = is_partial ? stacked_addends(tensor) : tensor;
    const Array global = unshard(held);
    if (tensor.world().size() > 1)
      expect_named("the replicas of input " + name + " differ", held, global, kSameBits);
    globals.emplace(name, is_partial ? sum_of_addends(global) : global);
  }
  return globals;
}

void check_outputs(const Fusion& fusion, const Sizes& sizes, const Arrays& globals,
                   const Tensors& outputs, const Scalars& scalars) {
  ErrorBounds bounds(*fusion.graph());
  const Arrays expected =
      reference(fusion, globals, sizes, scalars, std::bind_front(&ErrorBounds::observe, &bounds));
  Arrays slack;
  for (const Output& output : fusion.graph()->outputs) {
    MF_USER_CHECK(outputs.contains(output.name), "output {} is missing", output.name);
    const Array& wanted = expected.at(output.name);
    const Tolerance tolerance = bounds.tolerance(output.value, wanted);
    const auto check = [&] {
      expect_named("output " + output.name, outputs.at(output.name), wanted, tolerance,
                   slack.empty() ? nullptr : &slack.at(output.name));
    };
    try {
      check();
    } catch (const Error&) {
      // Only a mismatch is worth running the reference again for.
      if (tolerance.bitwise || !slack.empty()) throw;
      slack = sensitivities(fusion, globals, sizes, scalars, expected);
      check();
    }
  }
}

}  // namespace

void expect_close(const Tensor& actual, const Array& expected, const Tolerance& tolerance) {
  compare(actual, expected, tolerance, nullptr);
}

void expect_reference(const Fusion& fusion, const Sizes& sizes, const Tensors& inputs,
                      const Tensors& outputs, const Scalars& scalars) {
  check_outputs(fusion, sizes, whole_inputs(inputs), outputs, scalars);
}

Tensors run_checked(const Fusion& fusion, const Plan& plan, const Tensors& inputs,
                    const Scalars& scalars) {
  const Arrays globals = whole_inputs(inputs);
  Tensors outputs = plan.run(inputs, scalars);
  check_outputs(fusion, plan.sizes(), globals, outputs, scalars);
  return outputs;
}

}  // namespace meshfuse::testing
