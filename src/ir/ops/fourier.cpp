// Fourier transforms along one dimension.
#include <numbers>

#include "ir/ops/family.h"
#include "ir/ops/library_nodes.h"

namespace meshfuse {
namespace {

bool is_inverse(const Op& op) { return op.name.starts_with('i'); }

Size length_of(const Node& node, const Graph& graph) {
  return node.op->name == "irfft" ? node.integers[1][0]
                                  : graph[node.operands[0]].shape[dim_of(node, graph)];
}

DType in_precision_of(DType type, bool is_complex) {
  if (type == DType::F64 || type == DType::C128) return is_complex ? DType::C128 : DType::F64;
  return is_complex ? DType::C64 : DType::F32;
}

Value expand_transform(const GraphPointer& graph, const Op& op, const Arguments& arguments) {
  const bool takes_reals = op.name == "rfft";
  const Value a = (takes_reals ? real_value : as_value)(graph, arguments.tensors[0]);
  return add_node(graph, op,
                  {{as_type(a, in_precision_of(a.type(), !takes_reals))}, arguments.integers});
}

void infer_transform(Node& node, const Graph& graph) {
  infer_copy(node, graph);
  const int dim = dim_of(node, graph);
  const Size length = length_of(node, graph);
  MF_USER_CHECK(!length.known() || length.value() >= 1,
                "the length along dimension {} of {} must be at least 1, not {}", dim,
                bracketed(node.shape), length.value());
  node.type = in_precision_of(node.type, node.op->name != "irfft");
  node.shape[dim] = node.op->name == "rfft" ? length / 2 + 1 : length;
}

// Whole quarter turns are exact, since their errors would all have one sign.
Complex root_of_unity(int64_t k, int64_t count) {
  constexpr Complex kQuarters[] = {{1, 0}, {0, 1}, {-1, 0}, {0, -1}};
  const int64_t quarters = (8 * k + count) / (2 * count);
  const double rest = static_cast<double>(4 * k - quarters * count) / static_cast<double>(count);
  return kQuarters[quarters % 4] * std::polar(1.0, rest * std::numbers::pi / 2);
}

// Writes the transform of every `step`th of `terms`, by splitting it at its least prime factor.
// `roots` are those of unity for all the terms.
void transform(const Complex* terms, int64_t step, const std::vector<Complex>& roots,
               Complex* result) {
  const int64_t count = std::ssize(roots) / step;
  if (count == 1) {
    *result = *terms;
    return;
  }
  int64_t factor = 2;
  while (count % factor != 0) factor = factor * factor > count ? count : factor + 1;
  const int64_t rest = count / factor;
  std::vector<Complex> parts(count);
  for (int64_t part = 0; part < factor; ++part)
    transform(terms + part * step, step * factor, roots, &parts[part * rest]);
  for (int64_t k = 0; k < count; ++k) {
    const auto term = [&](int64_t part) {
      return parts[part * rest + k % rest] * roots[part * k % count * step];
    };
    result[k] = fold(0, factor, term, std::plus());
  }
}

void evaluate_transform(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                        const Array& result) {
  const int dim = dim_of(node, graph);
  const int64_t length = length_of(node, graph).value();
  const auto scale = static_cast<double>(is_inverse(*node.op) ? length : 1);
  std::vector<Complex> roots(length);
  for (int64_t k = 0; k < length; ++k)
    roots[k] = root_of_unity(is_inverse(*node.op) ? k : length - k, length);
  const int64_t inner = row_major_strides(result.shape())[dim];
  const int64_t extent = result.shape()[dim];
  for_each_line(operands[0], {dim}, [&](int64_t position, const Line& line) {
    std::vector<Complex> terms(length);
    for (int64_t k = 0; k < length; ++k) {
      const bool is_mirrored = node.op->name == "irfft" && 2 * k > length;
      const int64_t given = is_mirrored ? length - k : k;
      const Complex term = given < line.size() ? as_complex(line.number(given)) : 0;
      terms[k] = is_mirrored ? std::conj(term) : term;
    }
    std::vector<Complex> sums(length);
    transform(terms.data(), 1, roots, sums.data());
    for (int64_t k = 0; k < extent; ++k)
      result.set((position / inner * extent + k) * inner + position % inner, sums[k] / scale);
  });
}

// Cut or filled up with zeros.
Value with_extent(const Value& a, int dim, const Size& extent) {
  return a.shape()[dim] == extent ? a : pad(a, dim, 0, extent - a.shape()[dim]);
}

void write_out_transform(Node& node, const GraphPointer& graph, const Layout& /*layout*/) {
  const int dim = dim_of(node, *graph);
  const Size length = length_of(node, *graph);
  if (node.op->name == "irfft" && !(*graph)[node.operands[0]].shape[dim].is(length.value() / 2 + 1))
    node.operands = {with_extent({graph, node.operands[0]}, dim, length / 2 + 1).id()};
  node.integers = {{dim}, {length}, {is_inverse(*node.op)}};
  node.op = &find_op("<transform>");
}

Factors transform_factors(const Node& node, const Graph& /*graph*/, size_t /*operand*/) {
  const std::vector<int> dims = sequence(node.shape.size());
  Factors factors(dims.begin(), dims.end());
  factors[TransformNode(node).dim].reset();
  return factors;
}

// A transform's matrix is symmetric.
std::optional<Value> transform_gradient(const Pullback& at) {
  const int dim = dim_of(at.node, at.graph());
  const Size length = length_of(at.node, at.graph());
  if (at.node.op->name == "ifft") return ifft(at.adjoint, dim);
  if (at.node.op->name != "irfft") return fft(with_extent(at.adjoint, dim, length), dim);
  const Value terms = conj(rfft(at.adjoint, dim));
  const Value k = counting(terms.graph(), terms.shape(), dim);
  const Value uses = where(eq(mod(2 * k, length), 0), 1, 2);
  return with_extent(terms * uses / length, dim, at.operand(0).shape()[dim]);
}

}  // namespace

std::vector<Op> fourier_ops() {
  using enum Parameter::Kind;
  const Parameter dim = {"dim", Integer};
  const auto row = [](std::string_view name, std::vector<Parameter> parameters) {
    return Op{.name = name,
              .kind = OpKind::Deferred,
              .parameters = std::move(parameters),
              .infer = infer_transform,
              .evaluate = evaluate_transform,
              .gradient = transform_gradient,
              .expand = expand_transform,
              .write_out = write_out_transform};
  };
  return {row("fft", {{"a"}, dim}),
          row("ifft", {{"a"}, dim}),
          row("rfft", {{"a"}, dim}),
          row("irfft", {{"a"}, dim, {"n", Integer}}),
          {"<transform>",
           OpKind::Transform,
           {{"a"}, dim, {"n", Integer}, {"inverse", Integer}},
           nullptr,
           transform_factors}};
}

}  // namespace meshfuse
