#include <format>
#include <numbers>
#include <numeric>

#include "meshfuse/error.h"
#include "meshfuse/nn.h"
#include "meshfuse/ops.h"

namespace meshfuse::nn {
namespace {

const std::vector<Split> kData = {{"data"}};
const std::vector<Split> kTensor = {{"kv"}, {"share"}};

void check_heads(const Heads& heads) {
  if (heads.keys < 1 || heads.queries < 1 || heads.queries % heads.keys != 0 || heads.width < 1) {
    throw UsageError(std::format("attention: {} query heads of width {} cannot share {} key heads",
                                 heads.queries, heads.width, heads.keys));
  }
}

Value activations(const std::string& name, const Value& x) {
  if (x.shape().size() != 3) {
    throw UsageError(std::format("{}: x has {} dimensions, and not [batch, tokens, features]", name,
                                 x.shape().size()));
  }
  return x;
}

Value as(DType type, const Value& x) { return x.type() == type ? x : cast(x, type); }

DType wide_type(const Value& x) { return x.type() == DType::F64 ? DType::F64 : DType::F32; }

// `count` things of `each` elements, as evenly as they go.
std::vector<Size> dealt(int64_t count, int ranks, int64_t each) {
  std::vector<Size> sizes;
  for (int rank = 0; rank < ranks; ++rank)
    sizes.emplace_back((count + ranks - 1 - rank) / ranks * each);
  return sizes;
}

Value frequencies(const Value& fractions, const Rope& spec) {
  Value plain = pow(spec.theta, -fractions);
  if (spec.factor == 1) return plain;
  const Value turns = plain * (spec.context / (2 * std::numbers::pi));
  const Value kept = minimum(maximum((turns - spec.low) / (spec.high - spec.low), 0), 1);
  return plain * (kept + (1 - kept) / spec.factor);
}

}  // namespace

Parallelism Parallelism::of(int ranks, const Heads& heads, int data, bool sequence) {
  check_heads(heads);
  if (data < 1 || ranks < 1 || ranks % data != 0)
    throw UsageError(std::format("{} ranks do not make {} data-parallel groups", ranks, data));
  const auto load = [&](const Parallelism& split) {
    return (heads.keys + split.kv - 1) / split.kv *
           ((heads.queries / heads.keys + split.share - 1) / split.share);
  };
  Parallelism best = {data, 1, ranks / data, sequence};
  for (int kv = 2; kv <= ranks / data; ++kv) {
    const Parallelism next = {data, kv, ranks / data / kv, sequence};
    // More ranks along kv keep less of the cache each, until there is a key head for each.
    const int64_t slack = best.kv < heads.keys ? 1 : 0;
    if (ranks / data % kv == 0 && load(next) < load(best) + slack) best = next;
  }
  return best;
}

Value rope(const Value& x, const Value& positions, const Rope& spec) {
  const std::vector<Size> shape = x.shape();
  if (shape.size() != 4 || (shape[3] % 2).is(1))
    throw UsageError("rope: x must be [batch, tokens, heads, width], with an even width");
  const Fusion fusion = Fusion::of(x);
  const DType wide = wide_type(x);
  const Size pairs = shape[3] / 2;
  std::vector<Size> by_token = positions.shape();
  by_token.insert(by_token.end(), {1, 1});
  const Value column = iota(fusion, {shape[3]}, 0, DType::I32);
  const Value angles = cast(reshape(positions, by_token), wide) *
                       cast(frequencies(cast(mod(column, pairs), DType::F64) / pairs, spec), wide);
  const Value sines = where(lt(column, pairs), -sin(angles), sin(angles));
  return as(x.type(), as(wide, x) * cos(angles).cut() + as(wide, roll(x, 3, pairs)) * sines.cut());
}

Value mean_cross_entropy(const Value& logits, const Value& ids) {
  std::vector<int> dims(ids.shape().size());
  std::ranges::iota(dims, 0);
  return mean(cross_entropy(as(wide_type(logits), logits), ids), dims);
}

Layers::Layers(Fusion fusion, const Parallelism& parallelism, DType type, std::optional<Value> seed)
    : fusion_(std::move(fusion)),
      parallelism_(parallelism),
      mesh_("layers",
            {{"data", parallelism.data}, {"kv", parallelism.kv}, {"share", parallelism.share}}),
      type_(type),
      seed_(std::move(seed)) {
  fusion_.add_mesh(mesh_);
}

Layout Layers::layout(std::vector<Splits> splits) const {
  Layout made;
  made.mesh = mesh_;
  made.splits = std::move(splits);
  return made;
}

Layout Layers::residual() const {
  return layout({kData, parallelism_.sequence ? kTensor : Splits(), {}});
}

Layout Layers::by_batch(int dimensions) const {
  std::vector<Splits> splits(dimensions);
  splits.at(0) = kData;
  return layout(splits);
}

// Whole key heads go to kv, and the query heads of each to share.
Layers::Splits Layers::over_heads(const Heads& heads, bool are_queries) const {
  const int64_t group = are_queries ? heads.queries / heads.keys : 1;
  Splits splits = {
      {"kv", Split::Kind::Listed, dealt(heads.keys, parallelism_.kv, group * heads.width)}};
  if (heads.keys % parallelism_.kv == 0) splits[0] = {"kv"};
  if (!are_queries) return splits;
  splits.push_back({"share", Split::Kind::Repeated, dealt(group, parallelism_.share, heads.width)});
  if (parallelism_.share == 1) splits[1] = {"share"};
  return splits;
}

Value Layers::parameter(const std::string& name, const std::vector<Size>& shape,
                        const std::vector<Splits>& splits) {
  const auto known = parameters_.find(name);
  if (known == parameters_.end())
    return parameters_.emplace(name, fusion_.input(name, type_, shape, layout(splits)))
        .first->second;
  if (known->second.shape() != shape)
    throw UsageError(std::format("{} is shared by layers of different sizes", name));
  return known->second;
}

Value Layers::column_linear(const std::string& name, const Value& x, int64_t features,
                            bool has_bias) {
  return column_linear(name, x, features, has_bias, kTensor);
}

Value Layers::row_linear(const std::string& name, const Value& x, int64_t features, bool has_bias) {
  return row_linear(name, x, features, has_bias, kTensor);
}

Value Layers::column_linear(const std::string& name, const Value& x, int64_t features,
                            bool has_bias, const Splits& splits) {
  const Value whole = copy(activations(name, x)).pin(by_batch(3));
  const Value weight = parameter(name + "_weight", {features, x.shape()[2]}, {splits, {}});
  const Value y = has_bias ? linear(whole, weight, parameter(name + "_bias", {features}, {splits}))
                           : linear(whole, weight);
  return y.pin(layout({kData, {}, splits})).name(name);
}

Value Layers::row_linear(const std::string& name, const Value& x, int64_t features, bool has_bias,
                         const Splits& splits) {
  const Value split = copy(activations(name, x)).pin(layout({kData, {}, splits}));
  const Value weight = parameter(name + "_weight", {features, x.shape()[2]}, {{}, splits});
  const Value y = has_bias ? linear(split, weight, parameter(name + "_bias", {features}, {{}}))
                           : linear(split, weight);
  Layout addends = by_batch(3);
  addends.partial = {"kv", "share"};
  return copy(y.pin(addends)).pin(residual()).name(name);
}

Value Layers::mlp(const std::string& name, const Value& x, int64_t hidden, bool is_gated,
                  bool has_bias) {
  const Value up = column_linear(name + "_up", x, hidden, has_bias);
  const Value active = is_gated ? silu(column_linear(name + "_gate", x, hidden, has_bias)) * up
                                : gelu(up, /*approximate=*/true);
  return row_linear(name + "_down", active, x.shape()[2].value(), has_bias);
}

Value Layers::positions(const Size& tokens, const std::optional<Cache>& cache) const {
  const Value counts = iota(fusion_, {1, tokens}, 1, DType::I32);
  return cache ? counts + (reshape(cache->lengths, {-1, 1}) - tokens) : counts;
}

// Padding has negative positions, so it goes to the cache's end, where no query sees it.
Value Layers::cached(const std::string& name, const Value& heads, const Cache& cache,
                     const Splits& splits) {
  const std::vector<Size> shape = heads.shape();
  const Value stored = fusion_.input(name, type_, {shape[0], cache.capacity, shape[2], shape[3]},
                                     layout({kData, {}, splits, {}}));
  Value updated = index_put(
      stored, {iota(fusion_, {shape[0], 1}, 0, DType::I32), positions(shape[1], cache)}, heads);
  fusion_.output_into(name + "_updated", updated, stored);
  return updated;
}

Value Layers::attention(const std::string& name, const Value& x, const AttentionSpec& spec,
                        const std::optional<Cache>& cache) {
  const Heads& heads = spec.heads;
  check_heads(heads);
  const std::vector<Size> shape = activations(name, x).shape();
  const auto project = [&](const std::string& letter, const std::string& cache_name) {
    const bool are_queries = cache_name.empty();
    const int64_t count = are_queries ? heads.queries : heads.keys;
    Value y = reshape(column_linear(name + "_" + letter, x, count * heads.width, spec.has_bias,
                                    over_heads(heads, are_queries)),
                      {shape[0], shape[1], count, heads.width});
    if (spec.rope && letter != "v") y = rope(y, positions(shape[1], cache), *spec.rope);
    if (cache && !are_queries)
      y = cached(name + "_" + cache_name, y, *cache, over_heads({count, count, 1}, false));
    return transpose(y, 1, 2);
  };
  const Value q = project("q", "");
  const Value k = project("k", "keys");
  const Value v = project("v", "values");
  AttentionOptions options = {.causal = true};
  if (cache) options.lengths = cache->lengths;
  const Value merged = reshape(transpose(meshfuse::attention(q, k, v, options), 1, 2),
                               {shape[0], shape[1], heads.queries * heads.width});
  return row_linear(name + "_o", merged, shape[2].value(), spec.has_output_bias,
                    over_heads(heads, true));
}

Value Layers::embedding(const std::string& name, const Value& ids, int64_t vocabulary,
                        int64_t width) {
  const Value table = parameter(name + "_weight", {vocabulary, width}, {kTensor, {}});
  return activations(name, index_select(table, 0, ids)).pin(residual());
}

Value Layers::rms_norm(const std::string& name, const Value& x, double eps) {
  const Value weight = parameter(name + "_weight", {activations(name, x).shape()[2]}, {{}});
  return copy(meshfuse::rms_norm(x, weight, eps)).pin(residual()).name(name);
}

Value Layers::layer_norm(const std::string& name, const Value& x, double eps) {
  const Value weight = parameter(name + "_weight", {activations(name, x).shape()[2]}, {{}});
  const Value bias = parameter(name + "_bias", {x.shape()[2]}, {{}});
  return copy(meshfuse::layer_norm(x, weight, bias, eps)).pin(residual()).name(name);
}

Value Layers::norm(const std::string& name, const Value& x, const BlockSpec& spec) {
  return spec.has_rms_norm ? rms_norm(name, x, spec.eps) : layer_norm(name, x, spec.eps);
}

Value Layers::dropout(const Value& x, double p) {
  if (!seed_ || p == 0) return x;
  return meshfuse::dropout(x, p, cast(*seed_, DType::I64) + (++dropouts_ << 40));
}

Value Layers::block(const std::string& name, const Value& x, const BlockSpec& spec,
                    const std::optional<Cache>& cache) {
  const Value attended = attention(name + "_attention", norm(name + "_attention_norm", x, spec),
                                   spec.attention, cache);
  const Value h = (x + dropout(attended, spec.dropout)).pin(residual());
  const Value mixed = mlp(name + "_mlp", norm(name + "_mlp_norm", h, spec), spec.hidden,
                          spec.is_gated, spec.has_mlp_bias);
  return (h + dropout(mixed, spec.dropout)).pin(residual()).name(name);
}

Value Layers::decoder(const Value& ids, const DecoderSpec& spec,
                      const std::optional<Cache>& cache) {
  Value x = embedding("embedding", ids, spec.vocabulary, spec.width);
  const Size tokens = x.shape()[1];
  if (spec.positions > 0) {
    const Value table = parameter("positions_weight", {spec.positions, spec.width}, {{}, {}});
    x = x + index_select(table, 0, maximum(positions(tokens, cache), 0));
  }
  x = dropout(x, spec.block.dropout);
  for (int64_t layer = 0; layer < spec.layers; ++layer)
    x = block(std::format("block{}", layer), x, spec.block, cache);
  if (cache) x = slice(x, 1, tokens - 1, tokens);
  return column_linear(spec.ties_embeddings ? "embedding" : "logits", norm("norm", x, spec.block),
                       spec.vocabulary);
}

}  // namespace meshfuse::nn
