#include "sharding/step_parts.h"

#include <algorithm>
#include <utility>

#include "ir/ops/reduce.h"
#include "sharding/transforms.h"

namespace meshfuse {
namespace {

// The operand's dimension that runs along the node's, with the same local indices.
std::optional<int> operand_dim(const Node& node, const Graph& graph, size_t operand,
                               std::optional<int> dim) {
  if (!dim || node.op->factors == nullptr || is_in_parts(node) ||
      node.op->kind == OpKind::OwnPart || !graph[node.operands[operand]].layout.mesh)
    return std::nullopt;
  const Factors factors = node.op->factors(node, graph, operand);
  const auto found = std::ranges::find(factors, dim);
  return found == factors.end() ? std::nullopt : std::optional<int>(found - factors.begin());
}

Piece narrowed(const Piece& piece, int dim, const Span& span) {
  std::vector<Span> spans;
  for (const Piece::Dim& each : piece.dims) spans.push_back(each.span);
  spans[dim] = span;
  return piece.part(spans);
}

std::optional<Work::Steps> part_of(const Task& whole, const Stored& stored, int axis,
                                   const std::vector<Span>& spans, const Frame& frame) {
  Task task = whole;
  for (Task::Result& result : task.results) {
    const int dim = static_cast<int>(std::ranges::find(result.axes, axis) - result.axes.begin());
    if (result.shaped_like || dim == std::ssize(result.axes)) return std::nullopt;
    for (const Piece& piece : std::exchange(result.storage, {})) {
      for (const Span& span : spans) {
        for (const Span& common : intersect(piece.dims[dim].span, span))
          result.storage.push_back(narrowed(piece, dim, common));
      }
    }
    if (!can_write(task, result, frame)) return std::nullopt;
  }
  if (task.results[0].storage.empty()) return Work::Steps();
  return Work::Steps{LocalCompute{{std::move(task)}, stored}};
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

std::optional<Work::Steps> part_of(const LocalCall& whole, int dim, const std::vector<Span>& spans,
                                   const Graph& graph) {
  const Node& node = graph[whole.value];
  std::vector<std::optional<int>> dims;
  for (size_t k = 0; k < whole.operands.size(); ++k) {
    const Factors factors = node.op->factors(node, graph, k);
    dims.push_back(operand_dim(node, graph, k, dim));
    if (!dims.back() && std::ranges::count(factors, std::optional(dim)) > 0) return std::nullopt;
  }
  // A part of a bias would not be aligned.
  if (node.op->kind == OpKind::Custom || (dims.size() > 2 && dims[2])) return std::nullopt;
  dims.emplace_back(dim);
  Work::Steps steps;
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

Needs needs_of(ValueId value, std::optional<int> dim, const Stored& stored, const Graph& graph) {
  Needs needs;
  for (Needs open = {{value, dim}}; !open.empty();) {
    auto last = open.extract(std::prev(open.end()));
    const Node& node = graph[last.key()];
    for (size_t k = 0; k < node.operands.size() && !stored.contains(last.key()); ++k)
      add_need(open, node.operands[k], operand_dim(node, graph, k, last.mapped()));
    if (stored.contains(last.key())) needs.insert(std::move(last));
  }
  return needs;
}

int Work::axes() const {
  return static_cast<int>(is_call() ? call_->result.dims.size() : task_->extents.size());
}

Needs Work::results(std::optional<int> axis) const {
  if (is_call()) return {{call_->value, axis}};
  Needs results;
  for (const Task::Result& result : task_->results) {
    const auto dim =
        axis && !result.shaped_like ? std::ranges::find(result.axes, *axis) : result.axes.end();
    add_need(
        results, result.value,
        dim == result.axes.end() ? std::nullopt : std::optional<int>(dim - result.axes.begin()));
  }
  return results;
}

Needs Work::needs(std::optional<int> axis, const Graph& graph) const {
  Needs needs;
  for (const auto& [value, dim] : results(axis)) {
    for (const auto& [read, along] : needs_of(value, dim, *stored_, graph))
      add_need(needs, read, along);
  }
  return needs;
}

std::optional<std::vector<Work::Steps>> Work::cut(int axis,
                                                  const std::vector<std::vector<Span>>& chunks,
                                                  const Frame& frame) const {
  const Graph& graph = frame.graph();
  if (is_call()) {
    const Node& node = graph[call_->value];
    const auto has_it = [&](int k) { return operand_dim(node, graph, k, axis).has_value(); };
    if (std::ranges::none_of(sequence(node.operands.size()), has_it)) return std::nullopt;
  }
  std::vector<Steps> parts;
  for (const std::vector<Span>& spans : chunks) {
    std::optional<Steps> steps = is_call() ? part_of(*call_, axis, spans, graph)
                                           : part_of(*task_, *stored_, axis, spans, frame);
    if (!steps) return std::nullopt;
    parts.push_back(std::move(*steps));
  }
  return parts;
}

LocalProgram::Step Work::whole() const {
  if (is_call()) return *call_;
  return LocalCompute{{*task_}, *stored_};
}

}  // namespace meshfuse
