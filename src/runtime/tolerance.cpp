#include "runtime/tolerance.h"

#include <cmath>

#include "base/integer.h"
#include "ir/ops/reduce.h"

namespace meshfuse::testing {
namespace {

// Beyond this the terms cancel by design, and a bound from their size would pass anything.
constexpr double kMostCancellation = 1000;

// Math libraries differ in their last bits, which can tip a narrow type's rounding.
double rounding_error(DType type, double more_steps = 0) {
  if (!is_floating(type)) return 0;
  return std::ldexp((size_of(type) < 4 ? 2 : 64) + more_steps, -traits(type).fraction_bits);
}

// Cancellation leaves errors in proportion to typical elements rather than to each.
double typical_magnitude(const Array& array) {
  constexpr int64_t kSamples = 1001;
  std::vector<double> magnitudes = {0};
  for (int64_t i = 0; i < array.elements(); i += ceil_div(array.elements(), kSamples)) {
    const double magnitude = std::abs(array.get(i));
    if (std::isfinite(magnitude) && magnitude > 0) magnitudes.push_back(magnitude);
  }
  std::sort(magnitudes.begin(), magnitudes.end());
  return magnitudes[magnitudes.size() * 3 / 4];
}

}  // namespace

ErrorBounds::ErrorBounds(const Graph& graph) : errors_(graph.size()) {
  for (const ValueId input : graph.inputs) {
    if (!graph[input].layout.partial.empty()) errors_[input] = rounding_error(graph[input].type);
  }
}

void ErrorBounds::observe(const Graph& graph, ValueId value, const std::vector<Array>& operands,
                          const Array& result) {
  const Node& node = graph[value];
  const OpKind kind = node.op->kind;
  double& error = errors_[value];
  for (const ValueId operand : node.operands) error = std::max(error, errors_[operand]);
  if (kind == OpKind::Elementwise || kind == OpKind::Cast)
    error = std::max(error, rounding_error(node.type));
  const std::string_view combiner = node.op->scalar != nullptr ? node.op->scalar->name : "";
  if (!works_on_rows(node) || combiner == "maximum" || combiner == "minimum") return;

  // Errors add up as a random walk does.
  const double walk = std::sqrt(static_cast<double>(reduced_count(node, graph).value()));
  if (combiner == "mul") error *= std::max(walk, 1.0);
  error = std::max(error, rounding_error(node.type, walk));
  if (combiner == "add" && kind == OpKind::Reduce && typical_magnitude(result) > 0) {
    error *= std::clamp(walk * typical_magnitude(operands[0]) / typical_magnitude(result), 1.0,
                        kMostCancellation);
  }
}

Tolerance ErrorBounds::tolerance(ValueId value, const Array& expected) const {
  const double error = errors_[value];
  return error == 0 ? kSameBits : Tolerance{error, error * typical_magnitude(expected)};
}

}  // namespace meshfuse::testing
