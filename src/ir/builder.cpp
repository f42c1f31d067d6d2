#include "ir/builder.h"

#include "ir/sizes.h"
#include "meshfuse/ops.h"

namespace meshfuse {
namespace {

// Adds to the fusion that the first value among the arguments is in.
Value call(std::string_view name, const Arguments& arguments) {
  for (const Operand& operand : arguments.tensors) {
    if (const auto* value = std::get_if<Value>(&operand.content)) {
      return apply(value->graph(), find_op(name), arguments);
    }
  }
  throw UsageError(formatted("{}: at least one operand must be a value", name));
}

}  // namespace

Value as_value(const GraphPointer& graph, const Operand& operand) {
  if (const auto* value = std::get_if<Value>(&operand.content)) {
    MF_USER_CHECK(value->graph() == graph, "value {} belongs to another fusion",
                  value->graph()->label(value->id()));
    return *value;
  }
  Node node;
  node.op = &find_op("<literal>");
  node.weak = true;
  if (const auto* real = std::get_if<double>(&operand.content)) {
    node.type = DType::F64;
    node.real = *real;
  } else if (const auto* flag = std::get_if<bool>(&operand.content)) {
    node.type = DType::Bool;
    node.integers = {{*flag}};
  } else {
    node.type = DType::I64;
    node.integers = {{std::get<Size>(operand.content)}};
  }
  return {graph, graph->add(std::move(node))};
}

Value real_value(const GraphPointer& graph, const Operand& operand) {
  Value a = as_value(graph, operand);
  MF_USER_CHECK(category_of(a.type()) != Category::Complex, "not defined for {}",
                name_of(a.type()));
  return a;
}

Value as_type(const Value& a, DType type) {
  return a.type() == type && !(*a.graph())[a.id()].weak ? a : cast(a, type);
}

Value unsqueezed(const Value& a, int dim) {
  std::vector<Size> shape = a.shape();
  shape.insert(dim < 0 ? shape.end() + 1 + dim : shape.begin() + dim, 1);
  return reshape(a, shape);
}

Value counting(const GraphPointer& graph, const std::vector<Size>& shape, int dim) {
  std::vector<Size> line(shape.size(), 1);
  line[dim] = shape[dim];
  return add_node(graph, find_op("iota"), {{}, {line, {dim}}, DType::I64});
}

Value full_like(const Value& a, const Operand& value) {
  return apply(a.graph(), find_op("full"), {{value}, {a.shape()}, a.type()});
}

Value from_front(const Value& ids, const Size& extent) {
  return index_select(counting(ids.graph(), {extent}, 0), 0, ids);
}

Value apply(const GraphPointer& graph, const Op& op, const Arguments& arguments) {
  if (op.expand == nullptr) return add_node(graph, op, arguments);
  try {
    const ValueId first = graph->size();
    Value value = op.expand(graph, op, arguments);
    for (ValueId id = first; id < graph->size(); ++id) graph->nodes[id].origin = &op;
    return value;
  } catch (const UsageError& error) {
    // A node of the op itself has named it already.
    const std::string prefix = std::string(op.name) + ": ";
    if (std::string_view(error.what()).starts_with(prefix)) throw;
    throw UsageError(prefix + error.what());
  }
}

Value add_node(const GraphPointer& graph, const Op& op, const Arguments& arguments) {
  Node node;
  node.op = &op;
  in_context(std::string(op.name), [&] {
    for (const Operand& operand : arguments.tensors) {
      node.operands.push_back(as_value(graph, operand).id());
    }
  });
  node.integers = arguments.integers;
  node.type = arguments.type;
  return {graph, graph->add(std::move(node))};
}

Value elementwise(std::string_view name, const std::vector<Operand>& operands) {
  MF_USER_CHECK(find_op(name).kind == OpKind::Elementwise, "{} is not an elementwise op", name);
  const ScalarOp* op = find_op(name).scalar;
  MF_USER_CHECK(std::ssize(operands) == op->arity, "{}: takes {} operands, not {}", name, op->arity,
                operands.size());
  return call(name, {operands});
}

Value transpose(const Value& a, int i, int j) { return call("transpose", {{a}, {{i}, {j}}}); }
Value permute(const Value& a, const std::vector<int>& dims) {
  return call("permute", {{a}, {to_sizes(dims)}});
}
Value copy(const Value& a) { return call("copy", {{a}}); }
Value cast(const Value& a, DType type) { return call("cast", {{a}, {}, type}); }
Value where(const Operand& condition, const Operand& a, const Operand& b) {
  return call("where", {{condition, a, b}});
}

Value reshape(const Value& a, const std::vector<Size>& shape) {
  return call("reshape", {{a}, {shape}});
}
Value broadcast_to(const Value& a, const std::vector<Size>& shape) {
  return call("broadcast_to", {{a}, {shape}});
}
Value slice(const Value& a, int dim, const Size& start, const Size& stop, const Size& step) {
  return call("slice", {{a}, {{dim}, {start}, {stop}, {step}}});
}
Value pad(const Value& a, int dim, const Size& before, const Size& after, const Operand& value) {
  return call("pad", {{a, value}, {{dim}, {before}, {after}}});
}
Value cat(const std::vector<Value>& tensors, int dim) {
  return call("cat", {{tensors.begin(), tensors.end()}, {{dim}}});
}
Value flip(const Value& a, int dim) { return call("flip", {{a}, {{dim}}}); }
Value roll(const Value& a, int dim, const Size& shift) {
  return call("roll", {{a}, {{dim}, {shift}}});
}
Value index_select(const Value& a, int dim, const Value& ids) {
  return call("index_select", {{a, ids}, {{dim}}});
}
Value gather(const Value& a, int dim, const Value& ids) {
  return call("gather", {{a, ids}, {{dim}}});
}
Value index_add(const Value& a, int dim, const Value& ids, const Operand& b) {
  return call("index_add", {{a, ids, b}, {{dim}}});
}
Value index_put(const Value& a, const std::vector<Value>& ids, const Operand& b) {
  Arguments arguments = {{a}};
  arguments.tensors.append_range(ids);
  arguments.tensors.push_back(b);
  return call("index_put", arguments);
}

Value update_slice(const Value& a, const Value& b, int dim, const Operand& start) {
  return call("update_slice", {{a, b, start}, {{dim}}});
}

Value segment_sum(const Value& a, int dim, const Value& ids, const Size& count) {
  return call("segment_sum", {{a, ids}, {{dim}, {count}}});
}

Value sum(const Value& a, const std::vector<int>& dims, bool keepdim) {
  return call("sum", {{a}, {to_sizes(dims), {keepdim}}});
}
Value mean(const Value& a, const std::vector<int>& dims, bool keepdim) {
  return call("mean", {{a}, {to_sizes(dims), {keepdim}}});
}
Value prod(const Value& a, const std::vector<int>& dims, bool keepdim) {
  return call("prod", {{a}, {to_sizes(dims), {keepdim}}});
}
Value max(const Value& a, const std::vector<int>& dims, bool keepdim) {
  return call("max", {{a}, {to_sizes(dims), {keepdim}}});
}
Value min(const Value& a, const std::vector<int>& dims, bool keepdim) {
  return call("min", {{a}, {to_sizes(dims), {keepdim}}});
}
Value var(const Value& a, const std::vector<int>& dims, bool keepdim, const Size& correction) {
  return call("var", {{a}, {to_sizes(dims), {keepdim}, {correction}}});
}
Value argmax(const Value& a, int dim) { return call("argmax", {{a}, {{dim}}}); }
Value argmin(const Value& a, int dim) { return call("argmin", {{a}, {{dim}}}); }
Value topk(const Value& a, int dim, const Size& k) { return call("topk", {{a}, {{dim}, {k}}}); }

Value argtopk(const Value& a, int dim, const Size& k) {
  return call("argtopk", {{a}, {{dim}, {k}}});
}

Value cumsum(const Value& a, int dim, bool reverse) {
  return call("cumsum", {{a}, {{dim}, {reverse}}});
}

Value attention(const Value& q, const Value& k, const Value& v, const AttentionOptions& options) {
  Arguments arguments = {{q, k, v}, {{options.causal}}};
  for (const auto& [name, operand] :
       {std::pair("scale", options.scale), std::pair("lengths", options.lengths)}) {
    operand ? arguments.tensors.push_back(*operand) : (void)arguments.left_out.insert(name);
  }
  return call("attention", arguments);
}

Value fft(const Value& a, int dim) { return call("fft", {{a}, {{dim}}}); }
Value ifft(const Value& a, int dim) { return call("ifft", {{a}, {{dim}}}); }
Value rfft(const Value& a, int dim) { return call("rfft", {{a}, {{dim}}}); }
Value irfft(const Value& a, int dim, const Size& n) { return call("irfft", {{a}, {{dim}, {n}}}); }

Value update_halo(const Value& a, const std::vector<int>& dims, const std::vector<bool>& periodic) {
  const std::vector<int> flags(periodic.begin(), periodic.end());
  return call("update_halo", {{a}, {to_sizes(dims), to_sizes(flags)}});
}

Value grad(const Value& loss, const Value& a) { return call("grad", {{loss, a}}); }

Value matmul(const Value& a, const Value& b) { return call("matmul", {{a, b}}); }
Value linear(const Value& x, const Value& w) { return call("linear", {{x, w}}); }
Value linear(const Value& x, const Value& w, const Value& bias) {
  return call("linear", {{x, w, bias}});
}

Value softmax(const Value& a, int dim) { return call("softmax", {{a}, {{dim}}}); }
Value log_softmax(const Value& a, int dim) { return call("log_softmax", {{a}, {{dim}}}); }
Value rms_norm(const Value& a, const Operand& w, const Operand& eps) {
  return call("rms_norm", {{a, w, eps}});
}
Value layer_norm(const Value& a, const Operand& w, const Operand& b, const Operand& eps) {
  return call("layer_norm", {{a, w, b, eps}});
}
Value dropout(const Value& a, const Operand& p, const Operand& seed) {
  return call("dropout", {{a, p, seed}});
}
Value cross_entropy(const Value& logits, const Value& ids) {
  return call("cross_entropy", {{logits, ids}});
}

Value gelu(const Value& a, bool approximate) { return call("gelu", {{a}, {{approximate}}}); }
Value silu(const Value& a) { return call("silu", {{a}}); }

Value full(const Fusion& fusion, const std::vector<Size>& shape, const Operand& value, DType type) {
  return apply(fusion.graph(), find_op("full"), {{value}, {shape}, type});
}
Value iota(const Fusion& fusion, const std::vector<Size>& shape, int dim, DType type) {
  return apply(fusion.graph(), find_op("iota"), {{}, {shape, {dim}}, type});
}
Value random_bits(const Fusion& fusion, const std::vector<Size>& shape, const Operand& seed) {
  return apply(fusion.graph(), find_op("random_bits"), {{seed}, {shape}});
}
Value uniform(const Fusion& fusion, const std::vector<Size>& shape, const Operand& seed,
              DType type) {
  return apply(fusion.graph(), find_op("uniform"), {{seed}, {shape}, type});
}
Value normal(const Fusion& fusion, const std::vector<Size>& shape, const Operand& seed,
             DType type) {
  return apply(fusion.graph(), find_op("normal"), {{seed}, {shape}, type});
}

}  // namespace meshfuse
