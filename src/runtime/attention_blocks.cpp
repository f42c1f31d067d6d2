#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "meshfuse/ops.h"
#include "runtime/splice.h"

namespace meshfuse {
namespace {

constexpr int64_t kFewestQueries = 128;
constexpr int64_t kScoresInBlock = int64_t{4} << 20;

// A program on pieces of a plan's buffers.
class Block {
 public:
  Value input(const std::string& name, DType type, const Piece& piece) {
    std::vector<Size> shape;
    // Widths are worth compiling in.
    for (const Piece::Dim& dim : piece.dims)
      shape.push_back(shape.size() == 3 ? dim.span.length : Size::at_run_time(dim.span.length));
    inputs_.push_back(piece);
    return fusion.input(name, type, shape);
  }

  void output(const Value& value, const Piece& piece) {
    fusion.output("result" + std::to_string(outputs_.size()), value);
    outputs_.push_back(piece);
  }

  void add_to(RankPlan& plan, ValueId value, const GpuProperties& gpu) const {
    std::vector<BufferId> buffers;
    std::vector<View> views;
    for (const std::vector<Piece>* pieces : {&inputs_, &outputs_}) {
      for (const Piece& piece : *pieces) {
        buffers.push_back(piece.buffer);
        View& view = views.emplace_back(View{{}, piece.base.value});
        for (const Piece::Dim& dim : piece.dims) view.strides.push_back(dim.stride.value);
      }
    }
    splice(fusion, value, buffers, views, gpu, plan);
  }

  Fusion fusion;

 private:
  std::vector<Piece> inputs_, outputs_;
};

Piece tokens_of(Piece piece, int64_t first, int64_t count) {
  piece.base = piece.base + piece.dims[2].stride * first;
  piece.dims[2].span = interval(0, count);
  return piece;
}

// `seen` has each query's count of keys, as [batch, 1, 1, queries, 1].
Value attend(const Value& q, const Value& k, const Value& v, double scale,
             const std::optional<Value>& seen) {
  std::vector<Size> shape = q.shape();
  const Size heads = k.shape()[1];
  const Size keys = k.shape()[2];
  const Size group = shape[1] / heads;
  const Value stacked = reshape(q, {shape[0], heads, group * shape[2], shape[3]});
  const Value products = matmul(stacked, transpose(k, 2, 3));
  const Value scores = reshape(products, {shape[0], heads, group, shape[2], keys}) * scale;
  const auto masked = [&](const Value& a, double fill) {
    return seen ? where(lt(counting(a.graph(), {keys}, 0), *seen), a, fill) : a;
  };
  const Value weights = masked(softmax(masked(scores, -HUGE_VAL), -1), 0);
  shape[3] = v.shape()[3];
  return reshape(matmul(reshape(weights, products.shape()), v), shape);
}

}  // namespace

void add_attention_in_blocks(const Node& node, DType type, const LocalAttention& local,
                             const GpuProperties& gpu, RankPlan& plan) {
  const AttentionNode call(node);
  const DType wide = arithmetic_type(type);
  const int64_t queries = local.extent(0, 2);
  const int64_t keys = local.extent(1, 2);
  const int64_t step =
      std::max(kFewestQueries, kScoresInBlock / (local.extent(0, 0) * local.extent(0, 1) * keys));
  // The gradients of k and v from the blocks so far.
  std::map<AttentionResult, Piece> totals;
  for (int64_t first = 0; first < queries; first += step) {
    const int64_t count = std::min(step, queries - first);
    const int64_t later = queries - first - count;
    Block block;
    const std::vector<Value> operands = {
        as_type(block.input("q", type, tokens_of(local.operands[0], first, count)), wide),
        as_type(block.input("k", type, local.operands[1]), wide),
        as_type(block.input("v", type, local.operands[2]), wide)};
    std::optional<Value> seen;
    if (call.has_lengths)
      seen =
          reshape(block.input("lengths", DType::I32, local.operands.end()[-2]), {-1, 1, 1, 1, 1});
    if (call.is_causal && queries > 1) {
      seen = counting(block.fusion.graph(), {operands[0].shape()[2], 1}, 0) +
             Size::at_run_time(first + 1 - queries) +
             (seen ? Operand(*seen) : Size::at_run_time(keys));
    }
    const auto in_reach = [&](const Value& a) {
      return call.is_causal && later > 0
                 ? slice(a, 2, 0, Size::at_run_time(std::max<int64_t>(keys - later, 1)))
                 : a;
    };
    Value result =
        attend(operands[0], in_reach(operands[1]), in_reach(operands[2]), node.real, seen);
    if (call.is_backward)
      result =
          sum(result * block.input("adjoint", type, tokens_of(local.operands[5], first, count)),
              {0, 1, 2, 3});
    for (const auto& [kind, piece] : local.results) {
      const int operand = operand_like(kind);
      Value value = call.is_backward ? grad(result, operands[operand]) : result;
      if (totals.contains(kind))
        value = value + block.input("total" + std::to_string(operand), wide, totals.at(kind));
      if (operand == 0 || later == 0) {
        block.output(as_type(value, type), operand == 0 ? tokens_of(piece, first, count) : piece);
        continue;
      }
      Extents extents;
      for (const Piece::Dim& dim : piece.dims) extents.emplace_back(dim.span.length);
      block.output(value, totals[kind] = add_dense_buffer(wide, extents, plan.buffers));
    }
    block.add_to(plan, local.value, gpu);
  }
}

}  // namespace meshfuse
