#include <algorithm>

#include "base/dtype_traits.h"
#include "ir/layout.h"
#include "ir/ops/op.h"
#include "sharding/calls.h"

namespace meshfuse {
namespace {

// cuDNN's kernels move 16 bytes at a time.
constexpr int64_t kVectorElements = 8;

// It must not depend on the splits, or a backward pass might lack the forward one's statistics.
bool is_fused(const Node& node, const Graph& graph, const GpuProperties& gpu) {
  const Node& q = graph[node.operands[0]];
  const Node& v = graph[node.operands[2]];
  const auto suits = [](const Size& width) {
    return width.value() % kVectorElements == 0 && width.value() > 0 && width.value() <= 128;
  };
  return gpu.fuses_attention != 0 && size_of(q.type) == 2 && suits(q.shape[3]) &&
         suits(v.shape[3]) && v.shape[2].value() > 1 &&
         (!AttentionNode(node).is_causal || q.shape[2].value() <= v.shape[2].value());
}

// Statistics and counts are the compiler's own, and dense.
bool suits_library(const Piece& piece) {
  const auto is_aligned = [](const Piece::Dim& dim) {
    return dim.span.length == 1 ||
           (dim.stride.value > 0 && dim.stride.value % kVectorElements == 0);
  };
  if (piece.dims.size() == 1) return piece.dims[0].stride.value == 1 && piece.base.value == 0;
  return piece.dims[3].span.length == 1 ||
         (piece.dims[3].stride.value == 1 && piece.base.value % kVectorElements == 0 &&
          std::all_of(piece.dims.begin(), piece.dims.end() - 1, is_aligned));
}

// The backward pass that gives the same bits each time keeps 2 bytes for each query and key.
std::pair<int64_t, int64_t> rows_and_heads_in_call(const FusedAttention& form) {
  constexpr int64_t kMostWorkspace = int64_t{256} << 20;
  if (!form.is_backward) return {form.batch, form.key_heads};
  const int64_t fitting =
      std::max<int64_t>(kMostWorkspace / (2 * form.group * form.queries * form.keys), 1);
  const auto divisor = [](int64_t count, int64_t most) {
    for (most = std::clamp<int64_t>(most, 1, count); count % most != 0;) --most;
    return most;
  };
  return {divisor(form.batch, fitting / form.key_heads), divisor(form.key_heads, fitting)};
}

// Enough for what cuDNN asks on Hopper, so that a backward pass can use the plan's workspace.
void add_scratch(LibraryCalls& calls, std::vector<LocalBuffer>& buffers) {
  auto& form = std::get<FusedAttention>(calls.form);
  const int64_t queries = round_up(form.queries, 128);
  const int64_t keys = round_up(form.keys, 128);
  const int64_t widths = form.tensors[0].sizes[3] + form.tensors[2].sizes[3];
  form.scratch_bytes =
      form.batch * form.key_heads * form.group * 2 * (queries * keys + (queries + keys) * widths);
  calls.arguments.push_back(
      {add_dense_buffer(DType::U8, {form.scratch_bytes}, buffers).buffer, 0, true});
  for (std::vector<int64_t>& addresses : calls.addresses) addresses.push_back(0);
}

LibraryCalls plan_calls(const LocalAttention& local, const Graph& graph) {
  const AttentionNode call(graph[local.value]);
  FusedAttention form = {graph[graph[local.value].operands[0]].type,
                         local.extent(0, 0),
                         local.extent(1, 1),
                         local.extent(0, 1) / local.extent(1, 1),
                         local.extent(0, 2),
                         local.extent(1, 2),
                         graph[local.value].real,
                         call.is_causal && local.extent(0, 2) > 1,
                         call.is_backward,
                         call.has_lengths};
  std::tie(form.batch, form.key_heads) = rows_and_heads_in_call(form);
  LibraryCalls calls = {local.value, {}, {}, {}};
  std::vector<Piece> pieces = local.operands;
  for (const auto& entry : local.results) pieces.push_back(entry.second);
  for (const Piece& piece : pieces) {
    calls.arguments.push_back(
        {piece.buffer, piece.elements(), calls.arguments.size() >= local.operands.size()});
    FusedAttention::Tensor& tensor = form.tensors.emplace_back();
    tensor.sizes[0] = form.batch;
    for (size_t dim = piece.dims.size(); dim-- > 0;) {
      if (dim > 0) tensor.sizes[dim] = piece.dims[dim].span.length;
      if (dim == 1) tensor.sizes[1] = tensor.sizes[1] / local.extent(1, 1) * form.key_heads;
      const int64_t dense = dim == 3 ? 1 : tensor.sizes[dim + 1] * tensor.strides[dim + 1];
      tensor.strides[dim] = tensor.sizes[dim] > 1 ? piece.dims[dim].stride.value : dense;
    }
  }
  for (int64_t row = 0; row < local.extent(0, 0); row += form.batch) {
    for (int64_t head = 0; head < local.extent(1, 1); head += form.key_heads) {
      std::vector<int64_t>& addresses = calls.addresses.emplace_back();
      for (const Piece& piece : pieces) {
        const Piece::Dim* const heads = piece.dims.size() > 1 ? &piece.dims[1] : nullptr;
        addresses.push_back(
            piece.base.value + row * piece.dims[0].stride.value +
            (heads ? heads->span.length / local.extent(1, 1) * head * heads->stride.value : 0));
      }
    }
  }
  calls.form = std::move(form);
  return calls;
}

}  // namespace

void add_attention(ValueId first, const std::vector<ValueId>& products, const GpuProperties& gpu,
                   LocalMemory& memory) {
  const Frame& frame = memory.frame;
  const Graph& graph = frame.graph();
  const Node& node = graph[first];
  std::vector<ValueId> values = products;
  std::erase_if(values, [&](ValueId id) {
    return graph[id].op != node.op || graph[id].operands != node.operands ||
           graph[id].real != node.real || graph[id].integers[0] != node.integers[0];
  });
  if (values[0] != first) return;
  if (frame.elements(node.operands[2]) == 0 || frame.extents(node.operands[0])[1].value == 0 ||
      frame.extents(node.operands[0])[2].value == 0) {
    for (const ValueId value : values) write_without_library(value, memory);
    return;
  }
  const bool fuses = is_fused(node, graph, gpu);
  const auto suits = [&](const Piece& piece) { return !fuses || suits_library(piece); };
  LocalAttention local = {first, {}, {}};
  for (const ValueId operand : node.operands)
    local.operands.push_back(library_operand(operand, node, suits, memory));
  for (const ValueId value : values) {
    // Without the library, the backward pass makes its own statistics.
    const AttentionResult result = AttentionNode(graph[value]).result;
    const bool is_unused = !fuses && result == AttentionResult::Statistics;
    memory.stored[value] = {
        is_unused ? memory.tensors.at(value)
                  : local.results.try_emplace(result, library_result(value, suits, memory))
                        .first->second};
  }
  if (fuses) {
    if (AttentionNode(node).is_backward) {
      for (const int k : {0, 1, 2}) {
        if (!local.results.contains(gradient_of(k)))
          local.results[gradient_of(k)] = memory.add_scratch(node.operands[k], std::vector<int>());
      }
    } else if (!local.results.contains(AttentionResult::Output)) {
      Extents extents = frame.extents(node.operands[0]);
      extents[3] = frame.extents(node.operands[2])[3];
      local.results[AttentionResult::Output] =
          add_dense_buffer(graph[node.operands[0]].type, extents, memory.program.buffers);
    }
    LibraryCalls calls = plan_calls(local, graph);
    if (AttentionNode(node).is_backward) add_scratch(calls, memory.program.buffers);
    memory.program.steps.emplace_back(std::move(calls));
  } else if (!local.results.empty()) {
    memory.program.steps.emplace_back(std::move(local));
  }
  for (const ValueId value : values) deliver_library_result(value, memory);
}

}  // namespace meshfuse
