#include "sharding/step_parts.h"

#include <algorithm>
#include <utility>

#include "ir/ops/reduce.h"
#include "sharding/calls.h"
#include "sharding/rules.h"

namespace meshfuse {
namespace {

// The operand's dimension that runs along the node's, with the same local indices.
std::optional<int> operand_dim(const Node& node, const Graph& graph, size_t operand,
                               std::optional<int> dim) {
  if (!dim || node.op->factors == nullptr || is_in_parts(node) ||
      node.op->kind == OpKind::OwnPart || !graph[node.operands[operand]].layout.mesh)
    return std::nullopt;
  return dim_in_operand(node, graph, operand, *dim);
}

std::optional<int> dim_along(int axis, const Task::Result& result) {
  const auto found = std::ranges::find(result.axes, axis);
  if (result.shaped_like || found == result.axes.end()) return std::nullopt;
  return found - result.axes.begin();
}

Piece narrowed(const Piece& piece, int dim, const Span& span) {
  std::vector<Span> spans = mapped(piece.dims, &Piece::Dim::span);
  spans[dim] = span;
  return piece.part(spans);
}

std::optional<Steps> part_of_task(LocalCompute step, int axis, const std::vector<Span>& spans,
                                  const Frame& frame) {
  Task& task = step.tasks[0];
  for (Task::Result& result : task.results) {
    const std::optional<int> dim = dim_along(axis, result);
    if (!dim) return std::nullopt;
    for (const Piece& piece : std::exchange(result.storage, {})) {
      for (const Span& span : spans) {
        for (const Span& common : intersect(piece.dims[*dim].span, span))
          result.storage.push_back(narrowed(piece, *dim, common));
      }
    }
    if (!can_write(task, result, frame)) return std::nullopt;
  }
  return task.results[0].storage.empty() ? Steps() : Steps{std::move(step)};
}

// Makes a product's first part stand for `count` of them, `step` apart along `dims`.
void repeat_as_batch(LocalCall& call, const std::vector<std::optional<int>>& dims, int64_t count,
                     int64_t step) {
  for (size_t k = 0; k < dims.size(); ++k) {
    if (k == 2 && k + 1 < dims.size()) continue;
    Piece& piece = k + 1 < dims.size() ? call.operands[k] : call.result;
    const Int stride = dims[k] ? piece.dims[*dims[k]].stride * step : 0;
    piece.dims.insert(piece.dims.begin(), call.result.dims.size() - piece.dims.size(),
                      {interval(0, 1), 0, 0});
    piece.dims.insert(piece.dims.begin(), {interval(0, dims[k] ? count : 1), stride, 0});
  }
}

std::optional<Steps> part_of_call(const LocalCall& whole, int dim, const std::vector<Span>& spans,
                                  const Graph& graph) {
  const Node& node = graph[whole.value];
  if (node.op->kind == OpKind::Custom) return std::nullopt;
  std::vector<std::optional<int>> dims;
  for (size_t k = 0; k < whole.operands.size(); ++k) {
    dims.push_back(operand_dim(node, graph, k, dim));
    if (!dims.back() && dim_in_operand(node, graph, k, dim)) return std::nullopt;
  }
  // A part of a bias would not be aligned.
  if ((dims.size() > 2 && dims[2]) || std::ranges::none_of(dims, &std::optional<int>::has_value))
    return std::nullopt;
  dims.emplace_back(dim);
  Steps steps;
  bool are_alike = node.op->kind == OpKind::Matmul && spans.size() > 1;
  for (const Span& span : spans) {
    LocalCall call = whole;
    for (size_t k = 0; k < dims.size(); ++k) {
      Piece& piece = k + 1 < dims.size() ? call.operands[k] : call.result;
      if (dims[k]) piece = narrowed(piece, *dims[k], span);
    }
    if (span.count > 1 || (node.op->kind == OpKind::Transform &&
                           !can_transform(graph, call.value, call.operands[0], call.result)))
      return std::nullopt;
    are_alike =
        are_alike && span.length == spans[0].length &&
        span.start == spans[0].start + std::ssize(steps) * (spans[1].start - spans[0].start);
    steps.emplace_back(std::move(call));
  }
  if (!are_alike) return steps;
  steps.erase(steps.begin() + 1, steps.end());
  repeat_as_batch(std::get<LocalCall>(steps[0]), dims, std::ssize(spans),
                  spans[1].start - spans[0].start);
  return steps;
}

}  // namespace

void add_need(Needs& needs, ValueId value, std::optional<int> dim) {
  std::optional<int>& known = needs.try_emplace(value, dim).first->second;
  if (known != dim) known.reset();
}

void add_need_in_place(Needs& needs, ValueId value, std::optional<int> dim, const Graph& graph) {
  for (;; value = graph[value].operands[0]) {
    add_need(needs, value, dim);
    const OpKind kind = graph[value].op->kind;
    if (kind != OpKind::Move && kind != OpKind::Reshard) return;
    dim = kind == OpKind::Move ? operand_dim(graph[value], graph, 0, dim) : std::nullopt;
  }
}

Needs needs_of(Needs open, const Stored& stored, const Graph& graph) {
  Needs needs;
  while (!open.empty()) {
    auto last = open.extract(std::prev(open.end()));
    const Node& node = graph[last.key()];
    for (size_t k = 0; k < node.operands.size() && !stored.contains(last.key()); ++k)
      add_need(open, node.operands[k], operand_dim(node, graph, k, last.mapped()));
    if (stored.contains(last.key())) needs.insert(std::move(last));
  }
  return needs;
}

int axis_count(const Work& work) {
  if (const auto* call = std::get_if<LocalCall>(&work)) return std::ssize(call->result.dims);
  return std::ssize(std::get<LocalCompute>(work).tasks[0].extents);
}

Needs results_of(const Work& work, std::optional<int> axis) {
  if (const auto* call = std::get_if<LocalCall>(&work)) return {{call->value, axis}};
  Needs results;
  for (const Task::Result& result : std::get<LocalCompute>(work).tasks[0].results)
    add_need(results, result.value, axis ? dim_along(*axis, result) : std::nullopt);
  return results;
}

Needs needs_of(const Work& work, std::optional<int> axis, const Graph& graph) {
  const auto* call = std::get_if<LocalCall>(&work);
  const Stored& stored = call != nullptr ? call->stored : std::get<LocalCompute>(work).stored;
  return needs_of(results_of(work, axis), stored, graph);
}

std::optional<Steps> part_of(const Work& work, int axis, const std::vector<Span>& spans,
                             const Frame& frame) {
  if (const auto* call = std::get_if<LocalCall>(&work))
    return part_of_call(*call, axis, spans, frame.graph());
  return part_of_task(std::get<LocalCompute>(work), axis, spans, frame);
}

}  // namespace meshfuse
