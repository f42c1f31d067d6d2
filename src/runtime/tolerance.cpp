#include "runtime/tolerance.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "base/integer.h"
#include "ir/ops/reduce.h"
#include "ir/ops/strided_loops.h"
#include "scalar/philox.h"

namespace meshfuse::testing {
namespace {

constexpr int kShakenRuns = 4;
// In units of the last place.
constexpr double kShake = 16;

// Math libraries differ in their last bits, which can tip a narrow type's rounding.
double rounding_error(DType type, double more_steps = 0) {
  if (!is_floating(type)) return 0;
  return std::ldexp(size_of(type) < 4 ? (more_steps > 0 ? 4 : 2) : 64 + more_steps,
                    -traits(type).fraction_bits);
}

// Cancellation leaves errors in proportion to typical elements rather than to each.
double typical_magnitude(const Array& array) {
  constexpr int64_t kSamples = 1001;
  std::vector<double> magnitudes = {0};
  for (int64_t i = 0; i < array.elements(); i += ceil_div(array.elements(), kSamples)) {
    const double magnitude = std::abs(array.get(i));
    if (std::isfinite(magnitude) && magnitude > 0) magnitudes.push_back(magnitude);
  }
  std::ranges::sort(magnitudes);
  return magnitudes[magnitudes.size() * 3 / 4];
}

bool is_attention(const Node& node) { return node.op->name.starts_with("attention"); }

bool is_transform(const Node& node) { return node.op->name.ends_with("fft"); }

// Errors add up as a random walk does.
double walk_of(const Node& node, const Graph& graph) {
  if (node.op->kind == OpKind::Custom) return 0;
  const Size terms =
      is_transform(node)
          ? graph[node.operands[0]].shape[checked_dim(node.integers[0][0], node.shape)]
      : is_attention(node)              ? graph[node.operands[1]].shape[2]
      : node.op->kind == OpKind::Matmul ? graph[node.operands[0]].shape.back()
                                        : reduced_count(node, graph);
  return std::sqrt(static_cast<double>(terms.value()));
}

// Whether the order of its terms changes a result.
bool rounds_along_rows(const Node& node) {
  const ScalarOp* const combiner = node.op->scalar;
  return (works_on_rows(node) || node.op->kind == OpKind::Matmul || is_attention(node) ||
          is_transform(node) || node.op->kind == OpKind::Custom) &&
         (combiner == nullptr || combiner->name == "add" || combiner->name == "mul");
}

// The size of what may cancel in a result that rounds along rows.
double size_of_terms(const Node& node, const Graph& graph, const std::vector<Array>& operands) {
  const double typical = typical_magnitude(operands[0]);
  const std::string_view name = node.op->name;
  if (name == "prod" || name == "softmax") return 0;
  if (is_transform(node)) {
    // One large term reaches every element of its line, and equal ones add up.
    double largest = 0;
    for (int64_t i = 0; i < operands[0].elements(); ++i)
      largest = std::fmax(largest, std::abs(operands[0].get(i)));
    return name.starts_with('i') ? largest : largest * walk_of(node, graph);
  }
  if (name == "var")
    return std::ldexp(kShake * typical * typical, -traits(node.type).fraction_bits);
  if (is_attention(node))
    return typical * typical_magnitude(operands[1]) * typical_magnitude(operands[2]);
  if (node.op->kind == OpKind::Statistic && name != "cumsum") return 1 + typical;
  return walk_of(node, graph) * typical *
         (node.op->kind == OpKind::Matmul ? typical_magnitude(operands[1]) : 1);
}

// Moves each element by its last bits, and by those of `terms`, the size of what it was summed
// from.
void shake(const Array& array, double terms, int64_t seed) {
  // A narrow type is only rounded to, but its addends may have been rounded one by one.
  if (!is_floating(array.type()) || (size_of(array.type()) < 4 && terms == 0)) return;
  const double unit =
      std::ldexp(size_of(array.type()) < 4 ? 2 : kShake, -traits(array.type()).fraction_bits);
  for_each_element(array.shape(), {}, [&](int64_t position, const Offsets& /*at*/) {
    const Complex value = array.get(position);
    const std::array<uint32_t, 4> random = philox(seed, position);
    const Complex direction(random[0] * 0x1p-31 - 1, random[1] * 0x1p-31 - 1);
    if (std::isfinite(std::abs(value)))
      array.set(position, value + direction * unit * (std::abs(value) + terms));
  });
}

Arrays shaken_reference(const Fusion& fusion, Arrays inputs, const Sizes& sizes,
                        const Scalars& scalars, int64_t seed) {
  for (const ValueId id : fusion.graph()->inputs) {
    const Node& input = (*fusion.graph())[id];
    if (input.layout.partial.empty()) continue;
    Array& array = inputs.at(input.name);
    const Array original = std::exchange(array, Array(array.type(), array.shape()));
    std::memcpy(array.data(), original.data(), array.elements() * size_of(array.type()));
    shake(array, typical_magnitude(array), seed + id);
  }
  return reference(
      fusion, inputs, sizes, scalars,
      [&](const Graph& graph, ValueId id, const std::vector<Array>& operands, const Array& result) {
        const Node& node = graph[id];
        const ScalarOp* const op = node.op->scalar;
        if (rounds_along_rows(node)) {
          shake(result, size_of_terms(node, graph, operands), seed + id);
        } else if (op != nullptr && (op->rule == TypeRule::Floating || op->name == "pow")) {
          shake(result, 0, seed + id);
        } else if (node.op->kind == OpKind::Cast && rounds_along_rows(graph[node.operands[0]])) {
          // Its rounding may tip, too seldom for a few runs to show that.
          shake(result, std::numeric_limits<double>::min(), seed + id);
        }
      });
}

}  // namespace

ErrorBounds::ErrorBounds(const Graph& graph) : errors_(graph.size()) {
  for (const ValueId input : graph.inputs) {
    if (!graph[input].layout.partial.empty()) errors_[input] = rounding_error(graph[input].type);
  }
}

void ErrorBounds::observe(const Graph& graph, ValueId value, const std::vector<Array>& /*operands*/,
                          const Array& /*result*/) {
  const Node& node = graph[value];
  double& error = errors_[value];
  for (const ValueId operand : node.operands) error = std::max(error, errors_[operand]);
  if (node.op->kind == OpKind::Elementwise || node.op->kind == OpKind::Cast)
    error = std::max(error, rounding_error(node.type));
  if (rounds_along_rows(node))
    error = std::max(error, rounding_error(node.type, walk_of(node, graph)));
}

Tolerance ErrorBounds::tolerance(ValueId value, const Array& expected) const {
  const double error = errors_[value];
  return error == 0 ? kSameBits : Tolerance{error, error * typical_magnitude(expected)};
}

Arrays sensitivities(const Fusion& fusion, const Arrays& inputs, const Sizes& sizes,
                     const Scalars& scalars, const Arrays& expected) {
  Arrays moves;
  for (const int run : sequence(kShakenRuns)) {
    for (const auto& entry : shaken_reference(fusion, inputs, sizes, scalars, int64_t{run} << 32)) {
      const Array& wanted = expected.at(entry.first);
      const Array& most = moves.try_emplace(entry.first, DType::F64, wanted.shape()).first->second;
      for_each_element(wanted.shape(), {}, [&](int64_t position, const Offsets& /*at*/) {
        const double move = std::abs(entry.second.get(position) - wanted.get(position));
        most.set(position, std::fmax(move, run == 0 ? 0 : most.get(position).real()));
      });
    }
  }
  return moves;
}

}  // namespace meshfuse::testing
