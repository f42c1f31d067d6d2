#include <algorithm>
#include <utility>

#include "ir/ops/library_nodes.h"
#include "ir/sizes.h"
#include "sharding/calls.h"

namespace meshfuse {
namespace {

CustomCall::Share share_of(const Node& node, const Piece& piece, int rank) {
  const Shape shape = values_of(node.shape);
  CustomCall::Share share = {
      nullptr,
      node.type,
      shape,
      {shape.begin(), shape.end()},
      piece.strides(),
      Shape(shape.size()),
      fills_halo(node.layout) ? values_of(node.layout.halo) : Shape(shape.size())};
  if (!node.layout.mesh) return share;
  const LocalBox box = local_box(node.layout, shape, rank);
  share.sizes = box.sizes;
  for (const int dim : sequence(shape.size()))
    share.offsets[dim] = box.sizes[dim] == 0 ? 0 : box.global_index(dim, 0);
  return share;
}

}  // namespace

void add_custom_call(ValueId value, LocalMemory& memory) {
  const Node& node = memory.frame.graph()[value];
  if (memory.frame.elements(value) == 0) return write_without_library(value, memory);
  const auto suits = [&](const Piece& piece) {
    int64_t stride = 1;
    return custom_row(node).definition.takes_strides ||
           std::all_of(piece.dims.rbegin(), piece.dims.rend(), [&](const Piece::Dim& dim) {
             return dim.stride.value == std::exchange(stride, stride * dim.span.length) ||
                    dim.span.length == 1;
           });
  };
  std::vector<Piece> operands;
  for (const ValueId operand : node.operands) {
    operands.push_back(fills_halo(memory.frame.graph()[operand].layout)
                           ? memory.stored.at(operand).at(0)
                           : library_operand(operand, node, suits, memory));
  }
  memory.call(value, operands, library_result(value, suits, memory));
  deliver_library_result(value, memory);
}

LibraryCalls plan_custom_call(const LocalCall& local, const Graph& graph, int rank,
                              std::vector<LocalBuffer>& buffers) {
  const Node& node = graph[local.value];
  const CustomOp& definition = custom_row(node).definition;
  LibraryCalls calls = {local.value, {}, {}, {{}}};
  const auto add = [&](ValueId value, const Piece& piece) {
    const std::vector<int64_t> strides = piece.strides();
    calls.arguments.push_back({piece.buffer, piece.elements(), value == local.value});
    calls.addresses[0].push_back(piece.base.value +
                                 Frame(graph, rank).lead(value, {strides.begin(), strides.end()}));
    return share_of(graph[value], piece, rank);
  };
  CustomCall form;
  for (size_t k = 0; k < node.operands.size(); ++k)
    form.operands.push_back(add(node.operands[k], local.operands[k]));
  form.result = add(local.value, local.result);
  const int64_t bytes = definition.workspace_bytes ? definition.workspace_bytes(form) : 0;
  MF_USER_CHECK(bytes >= 0, "{}: it asks for a workspace of {} bytes", node.op->name, bytes);
  if (bytes > 0) {
    calls.arguments.push_back({add_dense_buffer(DType::U8, {bytes}, buffers).buffer, bytes, true});
    calls.addresses[0].push_back(0);
  }
  const auto with_pointers = [&](const std::function<void(const CustomCall&)>& function) {
    const auto callback = [=](const std::vector<std::byte*>& pointers, void* stream) {
      CustomCall call = form;
      auto pointer = pointers.begin();
      for (CustomCall::Share& operand : call.operands) operand.data = *pointer++;
      call.result.data = *pointer++;
      call.workspace = pointer == pointers.end() ? nullptr : *pointer;
      call.stream = stream;
      function(call);
    };
    return function ? callback : decltype(Callback::on_gpu)();
  };
  calls.form = Callback{with_pointers(definition.on_gpu), with_pointers(definition.on_host)};
  return calls;
}

}  // namespace meshfuse
