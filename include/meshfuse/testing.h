#pragma once

#include <string>

#include "meshfuse/program.h"

namespace meshfuse::testing {

/// Elements match if `|actual - expected| <= absolute + relative * |expected|`, or both are NaN.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  /// Compare bits instead.
  bool bitwise = false;
};
inline constexpr Tolerance kSameBits = {0, 0, true};

/// Compares each rank's share with the whole tensor. Collective: a mismatch throws an Error on
/// every rank that names the rank and the global index.
void expect_close(const Tensor& actual, const Array& expected,
                  const Tolerance& tolerance = kSameBits);

/// Checks a run against the reference evaluator, and that replicas of the inputs are equal. What
/// only moves must have the same bits; arithmetic gets a tolerance from its narrowest type.
/// Collective.
void expect_reference(const Fusion& fusion, const Sizes& sizes, const Tensors& inputs,
                      const Tensors& outputs, const Scalars& scalars = {});

/// Runs a plan of the fusion and checks it so, which also suits one that overwrites inputs.
Tensors run_checked(const Fusion& fusion, const Plan& plan, const Tensors& inputs,
                    const Scalars& scalars = {});

/// A tensor whose elements depend only on `seed` and their global indices. Floats have magnitudes
/// from 1/4 to 4, and integers up to 100. With an `id_limit`, integers are spread over [0,
/// id_limit) instead. No communication.
Tensor seeded(const World& world, const TensorSpec& spec, const std::string& seed,
              int64_t id_limit = 0);

/// A seeded tensor for each of a plan's inputs, with the input's name for its seed. One that
/// holds ids stays within the dimensions that they index.
Tensors seeded_inputs(const World& world, const Plan& plan);

}  // namespace meshfuse::testing
